/* Formatting, without widths or precisions. */
#include <ctype.h>

#include "text/template/value.h"

/* Writes *rest up to the first of two characters, and leaves that at its start. */
static pare_status write_until(struct machine *machine, struct span *rest, char one, char other) {
    size_t size = 0;
    while (size < rest->size && rest->text[size] != one && rest->text[size] != other)
        size++;
    TRY(machine_spend(machine, 1 + size / BYTES_PER_STEP));
    TRY(machine_write(machine, span_slice(*rest, 0, size)));
    *rest = span_slice(*rest, size, rest->size);
    return PARE_OK;
}

static pare_status write_conversion(struct machine *machine, char conversion, struct value value) {
    if (conversion == 's')
        return value_write(machine, value);
    if (conversion == 'r')
        return value_write_repr(machine, value);
    if (conversion == 'd' && value_is_whole(value))
        return value_write(machine, integer_value(value.integer));
    return unsupported("the format %%%c for %s", conversion, value_kind_name(value));
}

pare_status string_interpolate(struct machine *machine, struct value *out, struct value format,
                               struct value values) {
    if (format.is_markup)
        return unsupported("%s", "a format that was marked safe");
    const struct value *items = values.kind == VALUE_TUPLE ? values.items : &values;
    size_t count = values.kind == VALUE_TUPLE ? values.size : 1, used = 0;
    size_t start = machine->text.size;
    for (struct span rest = value_span(format);; rest = span_slice(rest, 2, rest.size)) {
        TRY(write_until(machine, &rest, '%', '%'));
        if (!rest.size)
            break;
        if (rest.size == 1)
            return fail(PARE_BAD_INPUT, "a format ends in %%");
        if (rest.text[1] == '%')
            TRY(machine_write(machine, SPAN("%")));
        else if (used++ < count)
            TRY(write_conversion(machine, rest.text[1], items[used - 1]));
    }
    if (used != count)
        return unsupported("a format with %zu places for %zu values", used, count);
    return machine_take(machine, out, start);
}

/* `field` stood between braces. *next counts the empty ones. */
static pare_status write_field(struct machine *machine, struct span field, size_t *next,
                               struct value list, struct value dict) {
    for (size_t i = 0; i < field.size; i++)
        if (!isalnum((uint8_t)field.text[i]) && field.text[i] != '_')
            return unsupported("the format {%.*s}", SPAN_QUOTED(field));
    struct value *found = NULL;
    if (!field.size || (field.size == 1 && isdigit((uint8_t)field.text[0]))) {
        size_t index = field.size ? (size_t)(field.text[0] - '0') : (*next)++;
        found = index < list.size ? &list.items[index] : NULL;
    } else {
        TRY(dict_find(machine, &found, dict, string_value(field)));
    }
    if (!found)
        return fail(PARE_BAD_INPUT, "a format has no value for {%.*s}", SPAN_QUOTED(field));
    return value_write(machine, *found);
}

pare_status string_format(struct machine *machine, struct value *out, struct value format,
                          struct value list, struct value dict) {
    size_t start = machine->text.size, next = 0, size;
    for (struct span rest = value_span(format);; rest = span_slice(rest, size, rest.size)) {
        TRY(write_until(machine, &rest, '{', '}'));
        if (!rest.size)
            return machine_take(machine, out, start);
        if (rest.size > 1 && rest.text[1] == rest.text[0]) {
            TRY(machine_write(machine, span_slice(rest, 0, 1)));
            size = 2;
            continue;
        }
        const char *end = memchr(rest.text, '}', rest.size);
        if (!end || end == rest.text)
            return fail(PARE_BAD_INPUT, "a format has a single %c", rest.text[0]);
        size = (size_t)(end - rest.text) + 1;
        TRY(write_field(machine, span_slice(rest, 1, size - 1), &next, list, dict));
    }
}
