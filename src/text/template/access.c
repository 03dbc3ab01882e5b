/* Jinja tries object.name as a Python attribute and then as a key, and object[key] the other way
 * round. So schema.items is a method even where the schema has "items", and every attribute that
 * Python has must be known here, implemented or not. */
#include "text/template/characters.h"
#include "text/template/evaluate.h"

/* Each name stands between spaces. */
#define STRING_METHODS                                                                             \
    " capitalize casefold center count encode endswith expandtabs find format format_map index"    \
    " isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable"        \
    " isspace istitle isupper join ljust lower lstrip maketrans partition removeprefix"            \
    " removesuffix replace rfind rindex rjust rpartition rsplit rstrip split splitlines"           \
    " startswith strip swapcase title translate upper zfill "
#define NUMBER_ATTRIBUTES                                                                          \
    " as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex imag"     \
    " is_integer numerator real to_bytes "
/* The sandbox makes these undefined. */
#define DICT_CHANGERS " clear pop popitem setdefault update "

static bool is_among(const char *names, struct span name) {
    if (!name.size || memchr(name.text, ' ', name.size))
        return false;
    for (const char *at = names; (at = strchr(at + 1, name.text[0])) && *at;)
        if (at[-1] == ' ' && strcspn(at, " ") == name.size && !memcmp(at, name.text, name.size))
            return true;
    return false;
}

static const char *methods_of(struct value object) {
    switch (object.kind) {
    case VALUE_STRING:
        return STRING_METHODS;
    case VALUE_DICT:
        return " copy fromkeys get items keys values ";
    case VALUE_LIST:
        return " copy count index ";
    case VALUE_TUPLE:
        return " count index ";
    default:
        return " ";
    }
}

static bool has_unknown_attribute(struct value object, struct span name) {
    if (span_starts_with(name, SPAN("__")))
        return object.kind != VALUE_DICT || span_ends_with(name, SPAN("__"));
    if (value_is_number(object))
        return is_among(NUMBER_ATTRIBUTES, name);
    switch (object.kind) {
    case VALUE_STRING:
        return object.is_markup && is_among(" escape striptags unescape ", name);
    case VALUE_RANGE:
        return is_among(" count index start step stop ", name);
    case VALUE_VIEW:
        return is_among(" isdisjoint mapping ", name);
    case VALUE_GENERATOR:
        return is_among(" close send throw ", name) || span_starts_with(name, SPAN("gi_"));
    default:
        return object.kind == VALUE_MACRO || object.kind == VALUE_FUNCTION;
    }
}

/* Leaves *out absent if Python has no such attribute. */
static pare_status python_attribute(struct machine *machine, struct value *out, struct value object,
                                    struct span name) {
    *out = (struct value){0};
    TRY(machine_spend(machine, name.size / BYTES_PER_STEP));
    if (object.kind == VALUE_LOOP)
        return loop_attribute(machine, out, object.loop, name);
    if (has_unknown_attribute(object, name))
        return unsupported("\"%.*s\" of %s", SPAN_QUOTED(name), value_kind_name(object));
    if (object.kind == VALUE_NAMESPACE) {
        struct value *found;
        TRY(dict_find(machine, &found, *object.inner, string_value(name)));
        if (found && !span_starts_with(name, SPAN("_")))
            *out = *found;
    } else if (is_among(methods_of(object), name)) {
        out->kind = VALUE_METHOD;
        TRY(MACHINE_ALLOC(machine, out->inner, 2));
        out->inner[0] = object;
        out->inner[1] = string_value(name);
    } else if (object.kind == VALUE_DICT && is_among(DICT_CHANGERS, name)) {
        *out = undefined_value(name);
    }
    return PARE_OK;
}

pare_status value_attribute(struct machine *machine, struct value *out, struct value object,
                            struct span name) {
    if (object.kind == VALUE_UNDEFINED)
        return value_cannot(object, "have attributes");
    TRY(python_attribute(machine, out, object, name));
    if (out->kind != VALUE_ABSENT)
        return PARE_OK;
    struct value *found = NULL;
    if (object.kind == VALUE_DICT)
        TRY(dict_find(machine, &found, object, string_value(name)));
    *out = found ? *found : undefined_value(name);
    return PARE_OK;
}

/* The characters from `start` to before `stop`. */
static struct value substring(struct value string, size_t start, size_t stop) {
    struct span text = value_span(string);
    text = span_slice(text, characters_skip(text, start), text.size);
    string.text = text.text;
    string.size = (uint32_t)characters_skip(text, stop - start);
    return string;
}

static pare_status measure(struct machine *machine, int64_t *length, struct value sequence) {
    bool is_string = sequence.kind == VALUE_STRING;
    *length = is_string ? (int64_t)characters_count(value_span(sequence)) : sequence.size;
    return machine_spend(machine, is_string ? sequence.size / BYTES_PER_STEP : 0);
}

pare_status value_item(struct machine *machine, struct value *out, struct value object,
                       struct value key) {
    if (object.kind == VALUE_UNDEFINED)
        return value_cannot(object, "have items");
    struct value *found = NULL;
    *out = (struct value){0};
    if (object.kind == VALUE_DICT && key.kind != VALUE_LIST && key.kind != VALUE_DICT)
        TRY(dict_find(machine, &found, object, key));
    if (found) {
        *out = *found;
    } else if (key.kind == VALUE_STRING) {
        TRY(python_attribute(machine, out, object, value_span(key)));
    } else if (value_is_whole(key) && (value_is_list_like(object) || object.kind == VALUE_STRING)) {
        int64_t length;
        TRY(measure(machine, &length, object));
        size_t at = (size_t)(key.integer < 0 ? key.integer + length : key.integer);
        if (at < (size_t)length)
            *out = object.kind == VALUE_STRING ? substring(object, at, at + 1) : object.items[at];
    }
    if (out->kind == VALUE_ABSENT)
        *out = undefined_value(key.kind == VALUE_STRING ? value_span(key) : SPAN(""));
    return PARE_OK;
}

static int64_t clamp_bound(struct value bound, int64_t length, bool backwards, bool is_start) {
    int64_t least = backwards ? -1 : 0, most = length + least;
    if (!value_is_given(bound))
        return is_start == backwards ? most : least;
    int64_t at = bound.integer < 0 ? bound.integer + length : bound.integer;
    return at < least ? least : at > most ? most : at;
}

/* `count` entries, `step` apart. */
static pare_status gather(struct machine *machine, struct value *out, struct value object,
                          int64_t start, int64_t step, int64_t count) {
    struct value from;
    TRY(value_iterate(machine, &from, object));
    if (object.kind == VALUE_STRING) {
        size_t mark = machine->text.size;
        for (int64_t i = 0; i < count; i++)
            TRY(value_write(machine, from.items[start + i * step]));
        TRY(machine_take(machine, out, mark));
        out->is_markup = object.is_markup;
        return PARE_OK;
    }
    TRY(list_make(machine, out, (size_t)count));
    out->kind = object.kind;
    for (int64_t i = 0; i < count; i++)
        out->items[out->size++] = from.items[start + i * step];
    return PARE_OK;
}

pare_status value_slice(struct machine *machine, struct value *out, struct value object,
                        const struct value bounds[static 3]) {
    if (!value_is_list_like(object) && object.kind != VALUE_STRING)
        return value_cannot(object, "be sliced");
    for (size_t i = 0; i < 3; i++)
        if (value_is_given(bounds[i]) && !value_is_whole(bounds[i]))
            return value_cannot(bounds[i], "bound a slice");
    int64_t step = value_is_given(bounds[2]) ? bounds[2].integer : 1, length;
    if (!step)
        return fail(PARE_BAD_INPUT, "the step of a slice is 0");
    TRY(measure(machine, &length, object));
    int64_t start = clamp_bound(bounds[0], length, step < 0, true);
    int64_t distance = clamp_bound(bounds[1], length, step < 0, false) - start;
    int64_t direction = step < 0 ? -1 : 1;
    int64_t count = distance * direction > 0 ? (distance - direction) / step + 1 : 0;
    if (step != 1)
        return gather(machine, out, object, start, step, count);
    if (object.kind == VALUE_STRING)
        *out = substring(object, (size_t)start, (size_t)(start + count));
    else
        *out = (struct value){object.kind, .size = (uint32_t)count, .items = object.items + start};
    return PARE_OK;
}

pare_status value_reverse(struct machine *machine, struct value *out, struct value sequence) {
    const struct value backwards[] = {NONE_VALUE, NONE_VALUE, integer_value(-1)};
    return value_slice(machine, out, sequence, backwards);
}
