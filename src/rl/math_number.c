#include "rl/math_number.h"

#include <openssl/bn.h>
#include <stdlib.h>

#include "rl/math_scanner.h"

#define MAX_EXPONENT_DIGITS 4
#define MAX_COMPUTED_BYTES 20000 /* the time of arithmetic grows with their square */
#define LEAST_ROUNDED_PLACES 6

static const char *const minuses[] = {"-", MINUS_SIGN, NULL};
static const char *const currencies[] = {"\\$", "$", "\u20AC", "\u00A3", "\u00A5", NULL};

static bool is_written(struct decimal decimal) {
    return decimal.whole.size || decimal.places.size;
}

static bool is_zero(struct decimal decimal) {
    for (size_t i = 0; i < decimal.whole.size; i++)
        if (decimal.whole.text[i] != '0')
            return false;
    for (size_t i = 0; i < decimal.places.size; i++)
        if (decimal.places.text[i] != '0')
            return false;
    return true;
}

static void take_sign(bool *negative, struct span *rest) {
    if (take_any(rest, minuses))
        *negative = !*negative;
    else
        take(rest, "+");
}

static bool take_thousands(struct span *rest) {
    struct span ahead = *rest;
    if (!take_any(&ahead, ONE_OF(",\\!", ",", "{,}", "\\,", "\u2009", "\u202F")) ||
        take_while(&ahead, is_digit).size != 3)
        return false;
    *rest = ahead;
    return true;
}

static bool take_decimal(struct decimal *decimal, struct span *rest) {
    *decimal = (struct decimal){.whole = take_while(rest, is_digit)};
    if (decimal->whole.size && decimal->whole.size <= 3 && *decimal->whole.text != '0')
        while (take_thousands(rest))
            decimal->whole.size = (size_t)(rest->text - decimal->whole.text);
    struct span ahead = *rest;
    if (take(&ahead, ".") && (decimal->places = take_while(&ahead, is_digit)).size)
        *rest = ahead;
    return is_written(*decimal);
}

/* Of \frac: a digit, or a decimal in braces. */
static bool take_argument(struct decimal *decimal, bool *negative, struct span *rest) {
    take_spaces(rest);
    if (is_digit(peek(*rest))) {
        *decimal = (struct decimal){.whole = take_bytes(rest, 1)};
        return true;
    }
    if (!take(rest, "{"))
        return false;
    take_spaces(rest);
    take_sign(negative, rest);
    bool found = take_decimal(decimal, rest);
    take_spaces(rest);
    return found && take(rest, "}");
}

static bool take_fraction(struct number *number, struct span *rest) {
    struct span ahead = *rest;
    struct number fraction = {0};
    if (take_frac(&ahead)) {
        if (!take_argument(&fraction.numerator, &fraction.negative, &ahead) ||
            !take_argument(&fraction.denominator, &fraction.negative, &ahead))
            return false;
    } else {
        if (!take_decimal(&fraction.numerator, &ahead))
            return false;
        take_spaces(&ahead);
        if (!take(&ahead, "/"))
            return false;
        take_spaces(&ahead);
        take_sign(&fraction.negative, &ahead);
        if (!take_decimal(&fraction.denominator, &ahead))
            return false;
    }
    if (is_zero(fraction.denominator))
        return false;
    *number = fraction;
    *rest = ahead;
    return true;
}

static bool is_proper(const struct number *fraction) {
    struct span above = fraction->numerator.whole, below = fraction->denominator.whole;
    if (fraction->negative || fraction->numerator.places.size ||
        fraction->denominator.places.size || peek(above) == '0' || peek(below) == '0')
        return false;
    return above.size == below.size ? memcmp(above.text, below.text, above.size) < 0
                                    : above.size < below.size;
}

/* Only a proper fraction makes a mixed number: 2\frac{3}{2} may as well be a product. */
static void take_mixed_fraction(struct number *number, struct span *rest) {
    struct number fraction;
    take_spaces(rest);
    if (number->numerator.places.size || !take_fraction(&fraction, rest) || !is_proper(&fraction))
        return;
    fraction.mixed = number->numerator;
    *number = fraction;
}

/* e-3, or \times 10^{-3}. */
static void take_exponent(int *exponent, struct span *rest) {
    struct span ahead = *rest;
    bool braced = false, negative = false;
    if (!take_any(&ahead, ONE_OF("e", "E"))) {
        take_spaces(&ahead);
        if (!take_any(&ahead, ONE_OF("\\times", "\\cdot", "\u00D7", "*")))
            return;
        take_spaces(&ahead);
        if (!take(&ahead, "10^"))
            return;
        braced = take(&ahead, "{");
    }
    take_sign(&negative, &ahead);
    struct span digits = take_while(&ahead, is_digit);
    if (!digits.size || digits.size > MAX_EXPONENT_DIGITS || (braced && !take(&ahead, "}")))
        return;
    for (size_t i = 0; i < digits.size; i++)
        *exponent = 10 * *exponent + (negative ? -1 : 1) * (digits.text[i] - '0');
    *rest = ahead;
}

/* The zeros that words add, as in "5 hundred thousand". */
static int named_zeros(struct span rest) {
    static const struct {
        const char *word;
        int zeros;
    } scales[] = {
        {"hundred", 2}, {"thousand", 3}, {"million", 6}, {"billion", 9}, {"trillion", 12}};
    int zeros = 0;
    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        while (take_spaces(&rest) || take_font(&rest))
            continue;
        if (take(&rest, scales[i].word))
            zeros += scales[i].zeros;
    }
    return zeros;
}

static bool take_magnitude(struct number *number, struct span *rest) {
    const char *start = rest->text;
    if (!take_fraction(number, rest)) {
        *number = (struct number){0};
        if (!take_decimal(&number->numerator, rest))
            return false;
        struct span ahead = *rest;
        take_mixed_fraction(number, &ahead);
        if (is_written(number->mixed))
            *rest = ahead;
        else
            take_exponent(&number->exponent, rest);
    }
    number->written = (struct span){start, (size_t)(rest->text - start)};
    number->exponent += named_zeros(*rest);
    return true;
}

static bool take_decoration(struct span *rest) {
    return take_layout(rest) || take_any(rest, currencies) || take(rest, "**");
}

/* Whether what follows a number leaves its value alone. Outside \text, a short word is more
 * likely a product of variables. */
static bool is_unit(struct span rest) {
    static const char *const marks[] = {"}",       ".",         "%",      "\\%",
                                        "^\\circ", "^{\\circ}", "\u00B0", NULL};
    static const char *const short_units[] = {"cm", "mm", "km", "kg", "mg", "ml", "mL",
                                              "ft", "in", "lb", "oz", "hr", NULL};
    static const char *const mathematics[] = {"or",  "not", "i",   "e",   "pi",        "sqrt",
                                              "sin", "cos", "tan", "log", "factorial", NULL};
    static const char *const within_units[] = {"/",    "-",    "'",      "^2",     "^3",
                                               "^{2}", "^{3}", "\u00B2", "\u00B3", NULL};
    bool in_font = false, named = false;
    while (rest.size) {
        if (take_any(&rest, mathematics))
            return false;
        if (take_font(&rest)) {
            in_font = true;
        } else if (take(&rest, "}")) {
            in_font = false;
        } else if (take_any(&rest, short_units)) {
            named = true;
        } else if (is_letter(peek(rest))) {
            if (take_while(&rest, is_letter).size < 3 && !in_font && !named)
                return false;
            named = true;
        } else if (!take_decoration(&rest) && !take_any(&rest, marks) &&
                   !(named && take_any(&rest, within_units))) {
            return false;
        }
    }
    return true;
}

static void take_openings(struct span *rest) {
    while (take_decoration(rest) || take_font(rest) || take(rest, "{"))
        continue;
}

bool number_read(struct number *number, struct span text) {
    bool negative = false;
    take_openings(&text);
    take_sign(&negative, &text);
    take_openings(&text);
    if (!take_magnitude(number, &text))
        return false;
    number->negative ^= negative;
    return is_unit(text);
}

static bool drop_ending(struct span *text, const char *const *endings) {
    for (; *endings; endings++) {
        size_t size = strlen(*endings);
        if (size <= text->size && memcmp(text->text + text->size - size, *endings, size) == 0) {
            text->size -= size;
            return true;
        }
    }
    return false;
}

static char last_of(struct span text) {
    return (char)(text.size ? text.text[text.size - 1] : 0);
}

/* Not in "10-3", "10 -3" or "x-3". */
static bool ends_in_sign(struct span before) {
    drop_ending(&before, currencies);
    if (!drop_ending(&before, minuses) || is_letter(last_of(before)))
        return false;
    while (last_of(before) == ' ')
        before.size--;
    return !is_digit(last_of(before)) && !drop_ending(&before, ONE_OF(")", "}", "%"));
}

/* As in "25 cm^2". */
static bool ends_in_power_of_unit(struct span before) {
    return drop_ending(&before, ONE_OF("^", "^{")) &&
           (is_letter(last_of(before)) || last_of(before) == '}');
}

bool number_find_last(struct number *number, struct span text) {
    bool found = false;
    for (struct span rest = text; rest.size;) {
        struct span before = span_slice(text, 0, text.size - rest.size);
        char first = peek(rest), previous = last_of(before);
        bool may_begin =
            is_digit(first) || first == '\\' ||
            (first == '.' && previous != '.' && !is_letter(previous) && !is_digit(previous));
        struct number next;
        if (!may_begin || !take_magnitude(&next, &rest)) {
            take_bytes(&rest, 1);
        } else if (!ends_in_power_of_unit(before)) {
            next.negative ^= ends_in_sign(before);
            *number = next;
            found = true;
        }
    }
    return found;
}

/* Arithmetic returns false only if memory runs out. */
struct ratio {
    BIGNUM *above, *below;
};

static bool append_digits(BIGNUM *value, struct span digits) {
    for (size_t i = 0; i < digits.size; i++)
        if (is_digit(digits.text[i]) &&
            !(BN_mul_word(value, 10) && BN_add_word(value, (BN_ULONG)(digits.text[i] - '0'))))
            return false;
    return true;
}

static bool append_zeros(BIGNUM *value, size_t count) {
    for (; count; count--)
        if (!BN_mul_word(value, 10))
            return false;
    return true;
}

static bool append_decimal(BIGNUM *value, struct decimal decimal) {
    return append_digits(value, decimal.whole) && append_digits(value, decimal.places);
}

static bool evaluate(struct ratio *ratio, const struct number *number, BN_CTX *pool) {
    BIGNUM *above = BN_CTX_get(pool), *below = BN_CTX_get(pool), *mixed = BN_CTX_get(pool);
    *ratio = (struct ratio){above, below};
    return mixed && append_decimal(above, number->numerator) &&
           (is_written(number->denominator) ? append_decimal(below, number->denominator)
                                            : BN_one(below)) &&
           append_zeros(above, number->denominator.places.size) &&
           append_zeros(below, number->numerator.places.size) &&
           append_decimal(mixed, number->mixed) && BN_mul(mixed, mixed, below, pool) &&
           BN_add(above, above, mixed) &&
           append_zeros(number->exponent < 0 ? below : above, (size_t)abs(number->exponent));
}

static bool may_be_rounded(const struct number *decimal, const struct number *fraction) {
    return !is_written(decimal->denominator) && is_written(fraction->denominator) &&
           decimal->numerator.places.size >= LEAST_ROUNDED_PLACES && !decimal->exponent &&
           !is_zero(decimal->numerator);
}

/* Of the two, only `a` may be the rounded one. */
static bool compare(bool *equal, const struct number *a, const struct number *b, BN_CTX *pool) {
    struct ratio x, y;
    BIGNUM *gap = BN_CTX_get(pool), *product = BN_CTX_get(pool);
    if (!product || !evaluate(&x, a, pool) || !evaluate(&y, b, pool))
        return false;
    BN_set_negative(x.above, a->negative);
    BN_set_negative(y.above, b->negative);
    if (!BN_mul(gap, x.above, y.below, pool) || !BN_mul(product, y.above, x.below, pool) ||
        !BN_sub(gap, gap, product) || !BN_lshift1(gap, gap))
        return false;
    /* |x - y| <= 1 / (2 x.below), times both denominators. */
    *equal = may_be_rounded(a, b) ? BN_ucmp(gap, y.below) <= 0 : BN_is_zero(gap);
    return true;
}

pare_status number_equals(bool *equal, const struct number *a, const struct number *b) {
    *equal = a->negative == b->negative && a->exponent == b->exponent &&
             span_equals(a->written, b->written);
    if (*equal || size_max(a->written.size, b->written.size) > MAX_COMPUTED_BYTES)
        return PARE_OK;
    BN_CTX *pool = BN_CTX_new();
    bool computed = false;
    if (pool) {
        BN_CTX_start(pool);
        computed = may_be_rounded(b, a) ? compare(equal, b, a, pool) : compare(equal, a, b, pool);
        BN_CTX_end(pool);
        BN_CTX_free(pool);
    }
    return computed ? PARE_OK : fail(PARE_NO_MEMORY, "out of memory while comparing numbers");
}
