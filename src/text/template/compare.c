/* Equality, order and membership. */
#include "text/template/value.h"

/* A long double holds every integer and every float exactly. */
static int number_order(struct value a, struct value b) {
    long double x = a.kind == VALUE_FLOAT ? a.real : (long double)a.integer;
    long double y = b.kind == VALUE_FLOAT ? b.real : (long double)b.integer;
    return (x > y) - (x < y);
}

static pare_status common_start(struct machine *machine, size_t *count, struct value a,
                                struct value b) {
    for (*count = 0; *count < size_min(a.size, b.size); ++*count) {
        bool equal;
        TRY(value_equals(machine, &equal, a.items[*count], b.items[*count]));
        if (!equal)
            break;
    }
    return PARE_OK;
}

static pare_status containers_equal(struct machine *machine, bool *equal, struct value a,
                                    struct value b) {
    TRY(machine_descend(machine));
    *equal = a.size == b.size;
    for (size_t i = 0; *equal && i < a.size; i++) {
        if (a.kind != VALUE_DICT) {
            TRY(value_equals(machine, equal, a.items[i], b.items[i]));
            continue;
        }
        struct value *other;
        TRY(dict_find(machine, &other, b, a.pairs[i].key));
        *equal = other;
        if (other)
            TRY(value_equals(machine, equal, a.pairs[i].value, *other));
    }
    machine->depth--;
    return PARE_OK;
}

pare_status value_equals(struct machine *machine, bool *equal, struct value a, struct value b) {
    size_t steps = 1;
    if (value_is_number(a) && value_is_number(b)) {
        *equal = number_order(a, b) == 0;
    } else if (a.kind != b.kind) {
        *equal = false;
    } else if (a.kind == VALUE_STRING) {
        *equal = span_equals(value_span(a), value_span(b));
        steps += a.size == b.size ? a.size / BYTES_PER_STEP : 0;
    } else if (a.kind == VALUE_NONE || a.kind == VALUE_UNDEFINED) {
        *equal = true;
    } else if (value_is_list_like(a) || a.kind == VALUE_DICT) {
        return containers_equal(machine, equal, a, b);
    } else {
        return unsupported("comparing %s with another", value_kind_name(a));
    }
    return machine_spend(machine, steps);
}

pare_status value_order(struct machine *machine, int *order, struct value a, struct value b) {
    TRY(machine_descend(machine));
    size_t shorter = size_min(a.size, b.size), common;
    *order = (a.size > b.size) - (a.size < b.size);
    if (value_is_number(a) && value_is_number(b)) {
        *order = number_order(a, b);
    } else if (a.kind == b.kind && a.kind == VALUE_STRING) {
        TRY(machine_spend(machine, shorter / BYTES_PER_STEP));
        int bytes = memcmp(a.text, b.text, shorter); /* UTF-8 sorts as its code points do */
        *order = bytes ? bytes : *order;
    } else if (a.kind == b.kind && (a.kind == VALUE_LIST || a.kind == VALUE_TUPLE)) {
        TRY(common_start(machine, &common, a, b));
        if (common < shorter)
            TRY(value_order(machine, order, a.items[common], b.items[common]));
    } else {
        return fail(PARE_BAD_INPUT, "%s and %s have no order", value_kind_name(a),
                    value_kind_name(b));
    }
    machine->depth--;
    return PARE_OK;
}

pare_status value_contains(struct machine *machine, bool *found, struct value container,
                           struct value item) {
    if (container.kind == VALUE_STRING) {
        if (item.kind != VALUE_STRING)
            return value_cannot(item, "be looked for in a string");
        *found = memmem(container.text, container.size, item.text, item.size);
        return machine_spend(machine, container.size / BYTES_PER_STEP);
    }
    if (container.kind == VALUE_DICT) {
        struct value *value;
        TRY(dict_find(machine, &value, container, item));
        *found = value;
        return PARE_OK;
    }
    struct value list;
    TRY(value_iterate(machine, &list, container));
    *found = false;
    for (size_t i = 0; i < list.size && !*found; i++)
        TRY(value_equals(machine, found, list.items[i], item));
    return PARE_OK;
}

/* Not qsort, since a comparison may fail. */
static pare_status merge_sort(struct machine *machine, struct pair *pairs, struct pair *spare,
                              size_t count, bool reverse) {
    size_t half = count / 2;
    if (!half)
        return PARE_OK;
    TRY(merge_sort(machine, pairs, spare, half, reverse));
    TRY(merge_sort(machine, pairs + half, spare, count - half, reverse));
    memcpy(spare, pairs, half * sizeof *pairs);
    for (size_t left = 0, right = half, to = 0; left < half; to++) {
        int order = 0;
        if (right < count)
            TRY(value_order(machine, &order, spare[left].key, pairs[right].key));
        pairs[to] = (reverse ? order < 0 : order > 0) ? pairs[right++] : spare[left++];
    }
    return PARE_OK;
}

pare_status pairs_sort(struct machine *machine, struct pair *pairs, size_t count, bool reverse) {
    struct pair *spare;
    TRY(MACHINE_ALLOC(machine, spare, count / 2));
    return merge_sort(machine, pairs, spare, count, reverse);
}
