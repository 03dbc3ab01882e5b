/* Jinja's tests, as in `x is defined`. */
#include "text/template/builtin.h"

#define KIND(name) (1 << VALUE_##name)
#define SEQUENCES                                                                                  \
    (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT))
#define CALLABLES (KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION) | KIND(METHOD))

static pare_status is_of_kind(struct call *call, struct value *out) {
    *out = bool_value(call->variant & 1 << call->subject.kind);
    return PARE_OK;
}

static pare_status is_boolean(struct call *call, struct value *out) {
    *out = bool_value(call->subject.kind == VALUE_BOOL && call->subject.integer == call->variant);
    return PARE_OK;
}

static pare_status compares(struct call *call, struct value *out) {
    return value_operate(call->machine, out, call->subject, (enum operation)call->variant,
                         call->arguments[0]);
}

/* The variant is the remainder. */
static pare_status leaves(struct call *call, struct value *out) {
    struct value divisor = call->arguments[0].kind ? call->arguments[0] : integer_value(2);
    TRY(value_operate(call->machine, out, call->subject, OPERATION_MODULO, divisor));
    return value_operate(call->machine, out, *out, OPERATION_EQUAL, integer_value(call->variant));
}

/* Only None, True and False have an identity that does not depend on how Python stores them. */
static pare_status is_same_as(struct call *call, struct value *out) {
    struct value a = call->subject, b = call->arguments[0];
    if (a.kind == b.kind && a.kind != VALUE_NONE && a.kind != VALUE_BOOL)
        return unsupported("\"sameas\" on %s", value_kind_name(a));
    *out = bool_value(a.kind == b.kind && a.integer == b.integer);
    return PARE_OK;
}

const struct builtin template_tests[] = {
    {"boolean", is_of_kind, .variant = KIND(BOOL)},
    {"callable", is_of_kind, .variant = CALLABLES},
    {"defined", is_of_kind, .variant = ~KIND(UNDEFINED)},
    {"float", is_of_kind, .variant = KIND(FLOAT)},
    {"integer", is_of_kind, .variant = KIND(INTEGER)},
    {"iterable", is_of_kind, .variant = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP)},
    {"mapping", is_of_kind, .variant = KIND(DICT)},
    {"none", is_of_kind, .variant = KIND(NONE)},
    {"number", is_of_kind, .variant = KIND(BOOL) | KIND(INTEGER) | KIND(FLOAT)},
    {"sequence", is_of_kind, .variant = SEQUENCES},
    {"string", is_of_kind, .variant = KIND(STRING)},
    {"undefined", is_of_kind, .variant = KIND(UNDEFINED)},
    {"false", is_boolean, .variant = false},
    {"true", is_boolean, .variant = true},
    {"sameas", is_same_as, {"other"}, .required = 1},
    {"divisibleby", leaves, {"num"}, .required = 1},
    {"even", leaves, .variant = 0},
    {"odd", leaves, .variant = 1},
    {"==", compares, {""}, 1, OPERATION_EQUAL},
    {"eq", compares, {""}, 1, OPERATION_EQUAL},
    {"equalto", compares, {""}, 1, OPERATION_EQUAL},
    {"!=", compares, {""}, 1, OPERATION_UNEQUAL},
    {"ne", compares, {""}, 1, OPERATION_UNEQUAL},
    {"<", compares, {""}, 1, OPERATION_LESS},
    {"lt", compares, {""}, 1, OPERATION_LESS},
    {"lessthan", compares, {""}, 1, OPERATION_LESS},
    {"<=", compares, {""}, 1, OPERATION_AT_MOST},
    {"le", compares, {""}, 1, OPERATION_AT_MOST},
    {">", compares, {""}, 1, OPERATION_GREATER},
    {"gt", compares, {""}, 1, OPERATION_GREATER},
    {"greaterthan", compares, {""}, 1, OPERATION_GREATER},
    {">=", compares, {""}, 1, OPERATION_AT_LEAST},
    {"ge", compares, {""}, 1, OPERATION_AT_LEAST},
    {"in", compares, {"seq"}, 1, OPERATION_IN},
    {0},
};
