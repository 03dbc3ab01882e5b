#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <utf8proc.h>

#include "text/template/builtin.h"
#include "text/template/characters.h"
#include "text/template/lexer.h"

/* Python also reads underscores, the digits of other scripts, and words for what is not finite. */
static bool may_be_unusual_number(const char *text) {
    text += *text == '+' || *text == '-';
    if (!strcasecmp(text, "nan") || !strcasecmp(text, "inf") || !strcasecmp(text, "infinity"))
        return true;
    bool unusual = false, has_digit = false;
    for (; *text; text += character_size(*text)) {
        int32_t point = character_at(text);
        bool is_digit = utf8proc_category(point) == UTF8PROC_CATEGORY_ND;
        if (!is_digit && !strchr("_.eE+-", *text))
            return false;
        has_digit |= is_digit;
        unusual |= point == '_' || point >= 0x80;
    }
    return unusual && has_digit;
}

/* Gives None for a string that is no number. */
static pare_status read_number(struct machine *machine, struct value *number, struct span string) {
    TRY(machine_spend(machine, string.size));
    string = strip_end(strip_start(string, NULL), NULL);
    char *text, *end;
    TRY(MACHINE_ALLOC(machine, text, string.size + 1));
    *(char *)mempcpy(text, string.text, string.size) = '\0';
    *number = NONE_VALUE;
    if (may_be_unusual_number(text))
        return unsupported("the number \"%.*s\"", SPAN_QUOTED(string));
    if (!string.size || strspn(text, "0123456789.eE+-") < string.size)
        return PARE_OK;
    errno = 0;
    int64_t integer = strtoll(text, &end, 10);
    if (!*end && !errno && integer) { /* but "-0" keeps its sign as a float */
        *number = integer_value(integer);
        return PARE_OK;
    }
    double real = real_from_text(text, &end);
    return *end ? PARE_OK : value_from_real(number, real);
}

static pare_status convert(struct call *call, struct value *out) {
    struct value number = call->subject, fallback = call->arguments[0];
    if (number.kind == VALUE_UNDEFINED)
        return value_cannot(number, "become a number");
    if (number.kind == VALUE_STRING)
        TRY(read_number(call->machine, &number, value_span(number)));
    if (!value_is_number(number) && fallback.kind != VALUE_ABSENT) {
        *out = fallback;
        return PARE_OK;
    }
    number = value_is_number(number) ? number : integer_value(0);
    if (call->variant == VALUE_FLOAT)
        return value_from_real(out, value_real(number));
    if (number.kind == VALUE_FLOAT && fabs(number.real) >= 0x1p63)
        return unsupported("%s", "an integer beyond 64 bits");
    *out = integer_value(number.kind == VALUE_FLOAT ? (int64_t)number.real : number.integer);
    return PARE_OK;
}

static pare_status absolute(struct call *call, struct value *out) {
    if (!value_is_number(call->subject))
        return value_cannot(call->subject, "have a sign");
    return value_operate(call->machine, out, call->subject, OPERATION_MULTIPLY,
                         integer_value(signbit(value_real(call->subject)) ? -1 : 1));
}

const struct builtin number_filters[] = {
    {"abs", .run = absolute},
    {"float", convert, {"default"}, .variant = VALUE_FLOAT},
    {"int", convert, {"default"}, .variant = VALUE_INTEGER},
    {0},
};
