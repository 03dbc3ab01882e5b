/* The binary operators. */
#include <math.h>

#include "text/template/value.h"

static pare_status operate_on_integers(struct value *out, int64_t a, enum operation operation,
                                       int64_t b) {
    int64_t result = 0;
    bool overflow;
    if (operation == OPERATION_ADD) {
        overflow = __builtin_add_overflow(a, b, &result);
    } else if (operation == OPERATION_SUBTRACT) {
        overflow = __builtin_sub_overflow(a, b, &result);
    } else if (operation == OPERATION_MULTIPLY) {
        overflow = __builtin_mul_overflow(a, b, &result);
    } else if (!(overflow = a == INT64_MIN && b == -1)) {
        bool below = a % b && (a < 0) != (b < 0); /* C rounds towards 0, and Python down */
        result = operation == OPERATION_MODULO ? a % b + (below ? b : 0) : a / b - below;
    }
    *out = integer_value(result);
    return overflow ? unsupported("%s", "an integer beyond 64 bits") : PARE_OK;
}

static double operate_on_reals(double a, enum operation operation, double b) {
    if (operation == OPERATION_ADD)
        return a + b;
    if (operation == OPERATION_SUBTRACT)
        return a - b;
    if (operation == OPERATION_MULTIPLY)
        return a * b;
    if (operation == OPERATION_DIVIDE)
        return a / b;
    double rest = fmod(a, b);
    bool below = rest != 0 && (rest < 0) != (b < 0);
    if (operation == OPERATION_MODULO)
        return copysign(below ? rest + b : rest, b);
    return copysign(round((a - rest) / b - below), a / b);
}

static pare_status operate_on_numbers(struct value *out, struct value a, enum operation operation,
                                      struct value b) {
    bool divides = operation == OPERATION_DIVIDE || operation == OPERATION_FLOOR_DIVIDE ||
                   operation == OPERATION_MODULO;
    if (divides && !value_is_true(b))
        return fail(PARE_BAD_INPUT, "division by zero");
    if (value_is_whole(a) && value_is_whole(b)) {
        if (operation != OPERATION_DIVIDE)
            return operate_on_integers(out, a.integer, operation, b.integer);
        if (fmax(fabs(value_real(a)), fabs(value_real(b))) >= 0x1p53)
            return unsupported("%s", "dividing integers beyond 53 bits");
    }
    return value_from_real(out, operate_on_reals(value_real(a), operation, value_real(b)));
}

/* Of a string, a list or a tuple. */
static size_t unit_size(struct value sequence) {
    return sequence.kind == VALUE_STRING ? 1 : sizeof(struct value);
}

/* `times` copies of `a`, and then `b`. */
static pare_status chain(struct machine *machine, struct value *out, struct value a, size_t times,
                         struct value b) {
    size_t bytes = a.size * unit_size(a), count;
    if (!size_multiply(&count, a.size, times) || !size_add(&count, count, b.size))
        count = SIZE_MAX;
    char *joined = machine_alloc(machine, count, unit_size(a));
    if (!joined)
        return PARE_NO_MEMORY;
    for (size_t i = 0; bytes && i < times; i++)
        memcpy(joined + i * bytes, a.text, bytes);
    if (b.size)
        memcpy(joined + times * bytes, b.text, b.size * unit_size(a));
    *out = a;
    out->text = joined;
    out->size = (uint32_t)count;
    return PARE_OK;
}

static pare_status add_markup(struct machine *machine, struct value *out, struct value a,
                              struct value b) {
    size_t start = machine->text.size;
    TRY(value_write_escaped(machine, a));
    TRY(value_write_escaped(machine, b));
    TRY(machine_take(machine, out, start));
    out->is_markup = true;
    return PARE_OK;
}

static bool can_chain(struct value value) {
    return value.kind == VALUE_STRING || value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

static pare_status calculate(struct machine *machine, struct value *out, struct value a,
                             enum operation operation, struct value b) {
    static const char *const symbols[] = {
        [OPERATION_ADD] = "+",    [OPERATION_SUBTRACT] = "-",      [OPERATION_MULTIPLY] = "*",
        [OPERATION_DIVIDE] = "/", [OPERATION_FLOOR_DIVIDE] = "//", [OPERATION_MODULO] = "%",
    };
    if (value_is_number(a) && value_is_number(b))
        return operate_on_numbers(out, a, operation, b);
    if (operation == OPERATION_ADD && a.kind == b.kind && can_chain(a))
        return a.is_markup || b.is_markup ? add_markup(machine, out, a, b)
                                          : chain(machine, out, a, 1, b);
    if (operation == OPERATION_MULTIPLY && value_is_whole(a) && can_chain(b))
        return calculate(machine, out, b, operation, a);
    if (operation == OPERATION_MULTIPLY && can_chain(a) && value_is_whole(b))
        return chain(machine, out, a, b.integer > 0 ? (size_t)b.integer : 0, NONE_VALUE);
    if (operation == OPERATION_MODULO && a.kind == VALUE_STRING)
        return string_interpolate(machine, out, a, b);
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED)
        return value_cannot(a.kind == VALUE_UNDEFINED ? a : b, "be an operand");
    return fail(PARE_BAD_INPUT, "cannot compute %s %s %s", value_kind_name(a), symbols[operation],
                value_kind_name(b));
}

pare_status value_operate(struct machine *machine, struct value *out, struct value a,
                          enum operation operation, struct value b) {
    bool truth;
    int order;
    switch (operation) {
    case OPERATION_JOIN:
        TRY(value_to_string(machine, &a, a));
        TRY(value_to_string(machine, &b, b));
        a.is_markup = false;
        return chain(machine, out, a, 1, b);
    case OPERATION_EQUAL:
    case OPERATION_UNEQUAL:
        TRY(value_equals(machine, &truth, a, b));
        *out = bool_value(truth == (operation == OPERATION_EQUAL));
        return PARE_OK;
    case OPERATION_IN:
    case OPERATION_NOT_IN:
        TRY(value_contains(machine, &truth, b, a));
        *out = bool_value(truth == (operation == OPERATION_IN));
        return PARE_OK;
    case OPERATION_LESS:
    case OPERATION_AT_LEAST:
        TRY(value_order(machine, &order, a, b));
        *out = bool_value((order < 0) == (operation == OPERATION_LESS));
        return PARE_OK;
    case OPERATION_GREATER:
    case OPERATION_AT_MOST:
        TRY(value_order(machine, &order, a, b));
        *out = bool_value((order > 0) == (operation == OPERATION_GREATER));
        return PARE_OK;
    default:
        return calculate(machine, out, a, operation, b);
    }
}
