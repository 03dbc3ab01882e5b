#include "text/template/builtin.h"
#include "text/template/characters.h"

/* For an argument that may not be None. */
static pare_status need_text(struct span *text, struct value argument) {
    *text = value_span(argument);
    return argument.kind == VALUE_STRING ? PARE_OK : value_cannot(argument, "stand for a string");
}

/* Where `part` is first, or last; SIZE_MAX if nowhere. */
static pare_status search(struct machine *machine, size_t *at, struct span text, struct span part,
                          bool backwards) {
    if (!backwards) {
        const char *found = memmem(text.text, text.size, part.text, part.size);
        *at = found ? (size_t)(found - text.text) : SIZE_MAX;
        return machine_spend(machine, 1 + (found ? *at + part.size : text.size) / BYTES_PER_STEP);
    }
    for (; text.size >= part.size && !span_ends_with(text, part); text.size--)
        TRY(machine_spend(machine, 1 + part.size / BYTES_PER_STEP));
    *at = text.size >= part.size ? text.size - part.size : SIZE_MAX;
    return PARE_OK;
}

pare_status string_strip(struct call *call, struct value *out) {
    struct span text = value_span(call->subject), given = {0};
    TRY(argument_text(&given, call->arguments[0]));
    const struct span *set = given.text ? &given : NULL;
    size_t cost = 1 + given.size / BYTES_PER_STEP; /* of each character that goes */
    if (cost > 1)
        TRY(machine_spend(call->machine, cost * (text.size / BYTES_PER_STEP)));
    text = call->variant & AT_START ? strip_start(text, set) : text;
    text = call->variant & AT_END ? strip_end(text, set) : text;
    TRY(machine_spend(call->machine, call->subject.size - text.size));
    *out = string_value(text);
    return PARE_OK;
}

pare_status string_replace(struct call *call, struct value *out) {
    struct machine *machine = call->machine;
    struct span rest = value_span(call->subject), old, new;
    int64_t most = -1;
    TRY(need_text(&old, call->arguments[0]));
    TRY(need_text(&new, call->arguments[1]));
    TRY(argument_integer(&most, call->arguments[2]));
    size_t start = machine->text.size, at;
    for (int64_t done = 0; done != most; done++) {
        TRY(search(machine, &at, rest, old, false));
        if (!old.size && done) /* the empty string is found between any two characters */
            at = rest.size ? character_size(rest.text[0]) : SIZE_MAX;
        if (at == SIZE_MAX)
            break;
        TRY(machine_write(machine, span_slice(rest, 0, at)));
        TRY(machine_write(machine, new));
        rest = span_slice(rest, at + old.size, rest.size);
    }
    TRY(machine_write(machine, rest));
    return machine_take(machine, out, start);
}

pare_status string_in_case(struct call *call, struct value *out) {
    size_t start = call->machine->text.size;
    TRY(write_in_case(call->machine, value_span(call->subject), (enum letter_case)call->variant));
    return machine_take(call->machine, out, start);
}

/* Adds to a list whose length is not known in advance. It has room for a power of two. */
static pare_status append_piece(struct machine *machine, struct value *list, struct span piece) {
    struct value old = *list;
    if (!(old.size & (old.size - 1))) {
        TRY(list_make(machine, list, size_max(2 * (size_t)old.size, 1)));
        memcpy(list->items, old.items, old.size * sizeof *old.items);
    }
    list->items[old.size] = string_value(piece);
    list->size = old.size + 1;
    return PARE_OK;
}

/* Where white space is first, or last; SIZE_MAX if nowhere. */
static size_t search_blank(struct span text, bool backwards) {
    for (size_t passed = 0, at; passed < text.size; passed += character_size(text.text[at])) {
        at = backwards ? character_before(text.text, text.size - passed) : passed;
        if (character_is_blank(character_at(text.text + at)))
            return at;
    }
    return SIZE_MAX;
}

static pare_status split(struct call *call, struct value *out) {
    struct machine *machine = call->machine;
    struct span rest = value_span(call->subject), separator = {0};
    int64_t most = -1;
    bool backwards = call->variant == AT_END;
    TRY(argument_text(&separator, call->arguments[0]));
    TRY(argument_integer(&most, call->arguments[1]));
    if (separator.text && !separator.size)
        return fail(PARE_BAD_INPUT, "a string cannot be split at an empty separator");
    TRY(machine_spend(machine, separator.text ? 0 : rest.size));
    TRY(list_make(machine, out, 0));
    for (;;) {
        if (!separator.text)
            rest = backwards ? strip_end(rest, NULL) : strip_start(rest, NULL);
        size_t at = SIZE_MAX;
        if (out->size != most && separator.text)
            TRY(search(machine, &at, rest, separator, backwards));
        else if (out->size != most)
            at = search_blank(rest, backwards);
        if (at == SIZE_MAX)
            break;
        size_t size = separator.text ? separator.size : character_size(rest.text[at]);
        struct span before = span_slice(rest, 0, at),
                    after = span_slice(rest, at + size, rest.size);
        TRY(append_piece(machine, out, backwards ? after : before));
        rest = backwards ? before : after;
    }
    if (separator.text || rest.size)
        TRY(append_piece(machine, out, rest));
    return backwards ? value_reverse(machine, out, *out) : PARE_OK;
}

static pare_status split_lines(struct call *call, struct value *out) {
    TRY(machine_spend(call->machine, call->subject.size));
    TRY(list_make(call->machine, out, 0));
    for (struct span rest = value_span(call->subject); rest.size;)
        TRY(append_piece(call->machine, out, take_line(&rest)));
    return PARE_OK;
}

static pare_status has_affix(struct call *call, bool *found, struct value affix) {
    struct span text = value_span(call->subject), part;
    TRY(need_text(&part, affix));
    *found = call->variant == AT_START ? span_starts_with(text, part) : span_ends_with(text, part);
    return machine_spend(call->machine, 1 + part.size / BYTES_PER_STEP);
}

static pare_status starts_or_ends_with(struct call *call, struct value *out) {
    const struct value *given = &call->arguments[0];
    bool is_tuple = given->kind == VALUE_TUPLE, found = false;
    for (size_t i = 0; i < (is_tuple ? given->size : 1) && !found; i++)
        TRY(has_affix(call, &found, is_tuple ? given->items[i] : *given));
    *out = bool_value(found);
    return PARE_OK;
}

static pare_status remove_affix(struct call *call, struct value *out) {
    bool found;
    TRY(has_affix(call, &found, call->arguments[0]));
    uint32_t size = found ? call->arguments[0].size : 0;
    *out = call->subject;
    out->text += call->variant == AT_START ? size : 0;
    out->size -= size;
    return PARE_OK;
}

static pare_status find(struct call *call, struct value *out) {
    struct span text = value_span(call->subject), part;
    size_t at;
    TRY(need_text(&part, call->arguments[0]));
    TRY(search(call->machine, &at, text, part, call->variant == AT_END));
    *out = integer_value(at == SIZE_MAX ? -1 : (int64_t)characters_count(span_slice(text, 0, at)));
    return machine_spend(call->machine, text.size / BYTES_PER_STEP);
}

static pare_status count(struct call *call, struct value *out) {
    struct span rest = value_span(call->subject), part;
    TRY(need_text(&part, call->arguments[0]));
    *out = integer_value(part.size ? 0 : (int64_t)characters_count(rest) + 1);
    for (size_t at; part.size; out->integer++) {
        TRY(search(call->machine, &at, rest, part, false));
        if (at == SIZE_MAX)
            break;
        rest = span_slice(rest, at + part.size, rest.size);
    }
    return machine_spend(call->machine, rest.size / BYTES_PER_STEP);
}

static pare_status join(struct call *call, struct value *out) {
    struct machine *machine = call->machine;
    struct value list;
    TRY(value_iterate(machine, &list, call->arguments[0]));
    TRY(machine_spend(machine, list.size));
    size_t start = machine->text.size;
    for (size_t i = 0; i < list.size; i++) {
        struct span text;
        TRY(need_text(&text, list.items[i]));
        TRY(machine_write(machine, i ? value_span(call->subject) : SPAN("")));
        TRY(machine_write(machine, text));
    }
    return machine_take(machine, out, start);
}

static pare_status format(struct call *call, struct value *out) {
    return string_format(call->machine, out, call->subject, call->list, call->dict);
}

const struct builtin string_methods[] = {
    {"capitalize", string_in_case, .variant = CASE_CAPITALIZE},
    {"count", count, {""}, .required = 1},
    {"endswith", starts_or_ends_with, {""}, .required = 1, .variant = AT_END},
    {"find", find, {""}, .required = 1, .variant = AT_START},
    {"format", format, .required = ANY_ARGUMENTS},
    {"join", join, {""}, .required = 1},
    {"lower", string_in_case, .variant = CASE_LOWER},
    {"lstrip", string_strip, {""}, .variant = AT_START},
    {"removeprefix", remove_affix, {""}, .required = 1, .variant = AT_START},
    {"removesuffix", remove_affix, {""}, .required = 1, .variant = AT_END},
    {"replace", string_replace, {"", "", ""}, .required = 2},
    {"rfind", find, {""}, .required = 1, .variant = AT_END},
    {"rsplit", split, {"sep", "maxsplit"}, .variant = AT_END},
    {"rstrip", string_strip, {""}, .variant = AT_END},
    {"split", split, {"sep", "maxsplit"}, .variant = AT_START},
    {"splitlines", .run = split_lines},
    {"startswith", starts_or_ends_with, {""}, .required = 1, .variant = AT_START},
    {"strip", string_strip, {""}, .variant = AT_START | AT_END},
    {"title", string_in_case, .variant = CASE_TITLE},
    {"upper", string_in_case, .variant = CASE_UPPER},
    {0},
};
