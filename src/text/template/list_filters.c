/* The filters that pass over the items of their subject. */
#include <ctype.h>

#include "text/template/builtin.h"
#include "text/template/characters.h"

enum {
    KEEP_FAILING = 1,
    BY_ATTRIBUTE = 2,
};

static pare_status to_list(struct call *call, struct value *list) {
    TRY(value_iterate(call->machine, list, call->subject));
    return machine_spend(call->machine, list->size);
}

/* A part of a path is an index if it is all digits. */
static struct value path_key(struct span part) {
    int64_t index = 0;
    for (size_t i = 0; i < part.size; i++) {
        if (!isdigit((uint8_t)part.text[i]) || index > UINT32_MAX)
            return string_value(part);
        index = 10 * index + (part.text[i] - '0');
    }
    return part.size ? integer_value(index) : string_value(part);
}

/* Replaces *item with what a path such as "function.name" leads to, if there is a path. */
static pare_status follow(struct machine *machine, struct value *item, struct value path,
                          struct value fallback) {
    for (bool more = value_is_given(path); more;) {
        if (item->kind == VALUE_NAMESPACE) /* Python would look later, when it may have changed */
            return unsupported("%s", "a filter on the attributes of namespaces");
        struct value key = path;
        const char *dot = path.kind == VALUE_STRING ? memchr(path.text, '.', path.size) : NULL;
        more = dot;
        if (path.kind == VALUE_STRING) {
            size_t size = dot ? (size_t)(dot - path.text) : path.size;
            key = path_key(span_slice(value_span(path), 0, size));
            path = string_value(span_slice(value_span(path), size + more, path.size));
            TRY(machine_spend(machine, 1 + size / BYTES_PER_STEP));
        }
        TRY(value_item(machine, item, *item, key));
        if (item->kind == VALUE_UNDEFINED && value_is_given(fallback))
            *item = fallback;
    }
    return PARE_OK;
}

/* Pairs each item with what it is compared by. */
static pare_status make_keys(struct call *call, struct value *keyed, struct value case_sensitive,
                             struct value path) {
    struct machine *machine = call->machine;
    struct value list;
    if (path.kind == VALUE_STRING && memchr(path.text, ',', path.size))
        return unsupported("%s", "sorting by several attributes");
    TRY(to_list(call, &list));
    TRY(dict_make(machine, keyed, list.size));
    for (size_t i = 0; i < list.size; i++) {
        struct value key = list.items[i];
        TRY(follow(machine, &key, path, NONE_VALUE));
        if (key.kind == VALUE_STRING && !value_is_true(case_sensitive)) {
            size_t start = machine->text.size;
            TRY(write_in_case(machine, value_span(key), CASE_LOWER));
            TRY(machine_take(machine, &key, start));
        }
        keyed->pairs[keyed->size++] = (struct pair){key, list.items[i]};
    }
    return PARE_OK;
}

static pare_status drop_keys(struct machine *machine, struct value *list, struct value keyed) {
    TRY(list_make(machine, list, keyed.size));
    for (size_t i = 0; i < keyed.size; i++)
        list->items[list->size++] = keyed.pairs[i].value;
    return PARE_OK;
}

static pare_status sort(struct call *call, struct value *out) {
    struct value keyed, keys;
    TRY(make_keys(call, &keyed, call->arguments[1], call->arguments[2]));
    /* Jinja puts each key in a list, so equal keys need no order. */
    TRY(list_make(call->machine, &keys, keyed.size));
    for (size_t i = 0; i < keyed.size; i++) {
        keys.items[i] = keyed.pairs[i].key;
        keyed.pairs[i].key = (struct value){VALUE_LIST, .size = 1, .items = keys.items + i};
    }
    TRY(pairs_sort(call->machine, keyed.pairs, keyed.size, value_is_true(call->arguments[0])));
    return drop_keys(call->machine, out, keyed);
}

static pare_status dictsort(struct call *call, struct value *out) {
    struct span by = SPAN("key");
    TRY(argument_text(&by, call->arguments[1]));
    bool by_value = span_equals(by, SPAN("value"));
    if (!by_value && !span_equals(by, SPAN("key")))
        return fail(PARE_BAD_INPUT, "\"dictsort\" sorts by \"key\" or by \"value\"");
    if (call->subject.kind != VALUE_DICT)
        return value_cannot(call->subject, "be sorted as a dict");
    struct value keyed;
    TRY(dict_items(call->machine, &call->subject, call->subject));
    TRY(make_keys(call, &keyed, call->arguments[0], integer_value(by_value)));
    TRY(pairs_sort(call->machine, keyed.pairs, keyed.size, value_is_true(call->arguments[2])));
    return drop_keys(call->machine, out, keyed);
}

static pare_status extreme(struct call *call, struct value *out) {
    struct value keyed;
    TRY(make_keys(call, &keyed, call->arguments[0], call->arguments[1]));
    size_t best = 0;
    for (size_t i = 1; i < keyed.size; i++) {
        struct value better;
        TRY(value_operate(call->machine, &better, keyed.pairs[i].key, (enum operation)call->variant,
                          keyed.pairs[best].key));
        best = better.integer ? i : best;
    }
    *out = keyed.size ? keyed.pairs[best].value : undefined_value(SPAN(""));
    return PARE_OK;
}

static pare_status unique(struct call *call, struct value *out) {
    struct value keyed, *found;
    TRY(make_keys(call, &keyed, call->arguments[0], call->arguments[1]));
    struct value seen = {VALUE_DICT, .pairs = keyed.pairs};
    for (size_t i = 0; i < keyed.size; i++) {
        TRY(dict_find(call->machine, &found, seen, keyed.pairs[i].key));
        if (!found)
            seen.pairs[seen.size++] = keyed.pairs[i];
    }
    TRY(drop_keys(call->machine, out, seen));
    return generator_make(call->machine, out, *out);
}

static pare_status sum(struct call *call, struct value *out) {
    struct value list;
    TRY(to_list(call, &list));
    *out = call->arguments[1].kind == VALUE_ABSENT ? integer_value(0) : call->arguments[1];
    for (size_t i = 0; i < list.size; i++) {
        struct value item = list.items[i];
        TRY(follow(call->machine, &item, call->arguments[0], NONE_VALUE));
        TRY(value_operate(call->machine, out, *out, OPERATION_ADD, item));
    }
    return PARE_OK;
}

static pare_status join(struct call *call, struct value *out) {
    struct machine *machine = call->machine;
    struct value list;
    TRY(to_list(call, &list));
    size_t start = machine->text.size;
    for (size_t i = 0; i < list.size; i++) {
        struct value item = list.items[i];
        TRY(follow(machine, &item, call->arguments[1], NONE_VALUE));
        if (i && call->arguments[0].kind != VALUE_ABSENT)
            TRY(value_write(machine, call->arguments[0]));
        TRY(value_write(machine, item));
    }
    return machine_take(machine, out, start);
}

/* Applies to `item` the filter or test that argument `at` names, with the arguments after it. */
static pare_status apply_named(const struct call *call, struct value *out, struct value item,
                               size_t at, bool is_test) {
    struct span name = SPAN("");
    TRY(argument_text(&name, call->list.items[at]));
    struct call inner = {call->machine, item, call->list, .dict = call->dict};
    inner.list.items += at + 1;
    inner.list.size -= (uint32_t)at + 1;
    TRY(machine_descend(call->machine));
    TRY(is_test ? builtin_call(&inner, out, builtin_test(name), "test", name)
                : builtin_call(&inner, out, builtin_filter(name), "filter", name));
    call->machine->depth--;
    return PARE_OK;
}

/* To `map` and `select`, anything false is empty. */
static pare_status to_list_if_true(struct call *call, struct value *list) {
    return value_is_true(call->subject) ? to_list(call, list) : list_make(call->machine, list, 0);
}

static pare_status map(struct call *call, struct value *out) {
    struct machine *machine = call->machine;
    struct value list, *path, *fallback;
    TRY(dict_find(machine, &path, call->dict, string_value(SPAN("attribute"))));
    TRY(dict_find(machine, &fallback, call->dict, string_value(SPAN("default"))));
    if (!call->list.size && (!path || call->dict.size > 1U + (fallback != NULL)))
        return fail(PARE_BAD_INPUT, "\"map\" takes a filter, or an attribute and a default");
    TRY(to_list_if_true(call, &list));
    TRY(list_make(machine, out, list.size));
    for (; out->size < list.size; out->size++) {
        struct value *item = &out->items[out->size];
        *item = list.items[out->size];
        TRY(call->list.size ? apply_named(call, item, *item, 0, false)
                            : follow(machine, item, *path, fallback ? *fallback : NONE_VALUE));
    }
    return generator_make(machine, out, *out);
}

static pare_status select_items(struct call *call, struct value *out) {
    struct machine *machine = call->machine;
    size_t test_at = call->variant & BY_ATTRIBUTE ? 1 : 0;
    if (call->list.size < test_at)
        return fail(PARE_BAD_INPUT, "a filter lacks the name of its attribute");
    struct value list;
    TRY(to_list_if_true(call, &list));
    TRY(list_make(machine, out, list.size));
    for (size_t i = 0; i < list.size; i++) {
        struct value verdict = list.items[i];
        if (test_at)
            TRY(follow(machine, &verdict, call->list.items[0], NONE_VALUE));
        if (call->list.size > test_at)
            TRY(apply_named(call, &verdict, verdict, test_at, true));
        if (value_is_true(verdict) == !(call->variant & KEEP_FAILING))
            out->items[out->size++] = list.items[i];
    }
    return generator_make(machine, out, *out);
}

static pare_status length(struct call *call, struct value *out) {
    struct value subject = call->subject;
    if (subject.kind == VALUE_STRING) {
        *out = integer_value((int64_t)characters_count(value_span(subject)));
        return machine_spend(call->machine, subject.size / BYTES_PER_STEP);
    }
    *out = integer_value(subject.kind == VALUE_UNDEFINED ? 0 : subject.size);
    return value_has_length(subject) ? PARE_OK : value_cannot(subject, "have a length");
}

static pare_status first_or_last(struct call *call, struct value *out) {
    struct value list;
    if (call->variant == AT_END && call->subject.kind == VALUE_GENERATOR)
        return value_cannot(call->subject, "be read from its end");
    TRY(value_iterate(call->machine, &list, call->subject));
    *out = list.size ? list.items[call->variant == AT_END ? list.size - 1 : 0]
                     : undefined_value(SPAN(""));
    out->is_markup |= list.size && call->variant == AT_END && call->subject.is_markup;
    return PARE_OK;
}

static pare_status reverse(struct call *call, struct value *out) {
    if (call->subject.kind == VALUE_STRING)
        return value_reverse(call->machine, out, call->subject);
    TRY(to_list(call, out));
    TRY(value_reverse(call->machine, out, *out));
    return call->subject.kind == VALUE_GENERATOR ? PARE_OK
                                                 : generator_make(call->machine, out, *out);
}

static pare_status items(struct call *call, struct value *out) {
    if (call->subject.kind == VALUE_UNDEFINED)
        TRY(dict_make(call->machine, &call->subject, 0));
    if (call->subject.kind != VALUE_DICT)
        return value_cannot(call->subject, "give keys and values");
    TRY(dict_items(call->machine, out, call->subject));
    return generator_make(call->machine, out, *out);
}

const struct builtin list_filters[] = {
    {"count", .run = length},
    {"dictsort", dictsort, .parameters = {"case_sensitive", "by", "reverse"}},
    {"first", first_or_last, .variant = AT_START},
    {"items", .run = items},
    {"join", join, .parameters = {"d", "attribute"}},
    {"last", first_or_last, .variant = AT_END},
    {"length", .run = length},
    {"list", .run = to_list},
    {"map", map, .required = ANY_ARGUMENTS},
    {"max", extreme, {"case_sensitive", "attribute"}, .variant = OPERATION_GREATER},
    {"min", extreme, {"case_sensitive", "attribute"}, .variant = OPERATION_LESS},
    {"reject", select_items, .required = ANY_ARGUMENTS, .variant = KEEP_FAILING},
    {"rejectattr", select_items, .required = ANY_ARGUMENTS, .variant = KEEP_FAILING | BY_ATTRIBUTE},
    {"reverse", .run = reverse},
    {"select", select_items, .required = ANY_ARGUMENTS},
    {"selectattr", select_items, .required = ANY_ARGUMENTS, .variant = BY_ATTRIBUTE},
    {"sort", sort, .parameters = {"reverse", "case_sensitive", "attribute"}},
    {"sum", sum, .parameters = {"attribute", "start"}},
    {"unique", unique, .parameters = {"case_sensitive", "attribute"}},
    {0},
};
