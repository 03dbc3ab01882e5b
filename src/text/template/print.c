#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/template/characters.h"
#include "text/template/value.h"

/* The number digits * 10^exponent. */
struct decimal {
    uint64_t digits;
    int exponent;
};

static bool reads_as(struct decimal decimal, double real) {
    char text[40];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", decimal.digits, decimal.exponent);
    return strtod(text, NULL) == real;
}

/* The fewest digits that read as `real`, which is not negative. */
static struct decimal shortest_decimal(double real) {
    for (int count = 1;; count++) {
        char text[40], *at = text;
        snprintf(text, sizeof text, "%.*e", count - 1, real);
        struct decimal decimal = {0};
        for (; *at != 'e'; at++)
            if (*at >= '0' && *at <= '9')
                decimal.digits = 10 * decimal.digits + (uint64_t)(*at - '0');
        decimal.exponent = (int)strtol(at + 1, NULL, 10) - (count - 1);
        if (count == DBL_DECIMAL_DIG || reads_as(decimal, real))
            return decimal;
        decimal.digits++; /* a power of two has more room above it than below */
        if (reads_as(decimal, real))
            return decimal;
    }
}

static pare_status write_real(struct machine *machine, double real) {
    static const char zeros[] = "0000000000000000";
    struct decimal decimal = shortest_decimal(fabs(real));
    char digits[24];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, decimal.digits);
    int whole = count + decimal.exponent; /* digits before the point */
    const char *sign = signbit(real) ? "-" : "";
    if (whole > 16 || whole < -3)
        return machine_printf(machine, "%s%c%s%se%+03d", sign, digits[0], count > 1 ? "." : "",
                              digits + 1, whole - 1);
    if (whole <= 0)
        return machine_printf(machine, "%s0.%.*s%s", sign, -whole, zeros, digits);
    if (whole >= count)
        return machine_printf(machine, "%s%s%.*s.0", sign, digits, whole - count, zeros);
    return machine_printf(machine, "%s%.*s.%s", sign, whole, digits, digits + whole);
}

static pare_status write_quoted_character(struct machine *machine, int32_t point, char quote) {
    if (point == quote || point == '\\')
        return machine_printf(machine, "\\%c", point);
    if (character_is_printable(point))
        return machine_write_character(machine, point);
    if (point == '\n' || point == '\r' || point == '\t')
        return machine_printf(machine, "\\%c", point == '\n' ? 'n' : point == '\r' ? 'r' : 't');
    return machine_printf(machine,
                          point <= 0xFF     ? "\\x%02x"
                          : point <= 0xFFFF ? "\\u%04x"
                                            : "\\U%08x",
                          (unsigned)point);
}

static pare_status write_quoted(struct machine *machine, struct value string) {
    bool has_only_single =
        memchr(string.text, '\'', string.size) && !memchr(string.text, '"', string.size);
    char quote = has_only_single ? '"' : '\'';
    TRY(machine_spend(machine, string.size));
    TRY(machine_printf(machine, "%s%c", string.is_markup ? "Markup(" : "", quote));
    for (size_t at = 0; at < string.size; at += character_size(string.text[at]))
        TRY(write_quoted_character(machine, character_at(string.text + at), quote));
    return machine_printf(machine, "%c%s", quote, string.is_markup ? ")" : "");
}

static pare_status write_container(struct machine *machine, struct value container) {
    const char *brackets = container.kind == VALUE_DICT   ? "{}"
                           : container.kind == VALUE_LIST ? "[]"
                                                          : "()";
    TRY(machine_descend(machine));
    TRY(machine_write_character(machine, brackets[0]));
    for (size_t i = 0; i < container.size; i++) {
        TRY(machine_write(machine, i ? SPAN(", ") : SPAN("")));
        if (container.kind == VALUE_DICT) {
            TRY(value_write_repr(machine, container.pairs[i].key));
            TRY(machine_write(machine, SPAN(": ")));
            TRY(value_write_repr(machine, container.pairs[i].value));
        } else {
            TRY(value_write_repr(machine, container.items[i]));
        }
    }
    if (container.kind == VALUE_TUPLE && container.size == 1)
        TRY(machine_write(machine, SPAN(",")));
    machine->depth--;
    return machine_write_character(machine, brackets[1]);
}

pare_status value_write_repr(struct machine *machine, struct value value) {
    TRY(machine_spend(machine, value.kind == VALUE_FLOAT ? 100 : 4)); /* as printf is slow */
    switch (value.kind) {
    case VALUE_UNDEFINED:
        return machine_write(machine, SPAN("Undefined"));
    case VALUE_NONE:
        return machine_write(machine, SPAN("None"));
    case VALUE_BOOL:
        return machine_write(machine, value.integer ? SPAN("True") : SPAN("False"));
    case VALUE_INTEGER:
        return machine_printf(machine, "%" PRId64, value.integer);
    case VALUE_FLOAT:
        return write_real(machine, value.real);
    case VALUE_STRING:
        return write_quoted(machine, value);
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_DICT:
        return write_container(machine, value);
    default: /* mostly with an address in Python */
        return unsupported("printing %s", value_kind_name(value));
    }
}

pare_status value_write(struct machine *machine, struct value value) {
    if (value.kind == VALUE_STRING)
        return machine_write(machine, value_span(value));
    return value.kind == VALUE_UNDEFINED ? PARE_OK : value_write_repr(machine, value);
}

pare_status value_to_string(struct machine *machine, struct value *string, struct value value) {
    *string = value;
    if (value.kind == VALUE_STRING)
        return PARE_OK;
    size_t start = machine->text.size;
    TRY(value_write(machine, value));
    return machine_take(machine, string, start);
}

pare_status value_write_escaped(struct machine *machine, struct value value) {
    static const char *const entities[] = {
        ['"'] = "&#34;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;"};
    if (value.is_markup)
        return value_write(machine, value);
    TRY(value_to_string(machine, &value, value));
    TRY(machine_spend(machine, value.size));
    for (size_t at = 0; at < value.size; at++) {
        uint8_t byte = (uint8_t)value.text[at];
        const char *entity = byte < COUNT_OF(entities) ? entities[byte] : NULL;
        TRY(machine_write(machine, entity ? span_of(entity) : (struct span){value.text + at, 1}));
    }
    return PARE_OK;
}
