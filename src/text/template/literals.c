#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "text/template/lexer.h"

#define DIGITS "0123456789"

/* Reads up to `most` digits at *at, and moves past them. */
static size_t read_digits(uint32_t *point, const char **at, size_t most, int base) {
    char digits[9] = {0};
    size_t count = 0;
    while (count < most && (base == 8 ? **at >= '0' && **at <= '7' : isxdigit((uint8_t)(**at))))
        digits[count++] = *(*at)++;
    *point = (uint32_t)strtoul(digits, NULL, base);
    return count;
}

/* *at follows a backslash, and is moved past the escape. */
static pare_status read_escape(uint32_t *point, const char **at) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char first = **at;
    const char *letter = first ? strchr(letters, first) : NULL;
    size_t digits = first == 'x' ? 2 : first == 'u' ? 4 : first == 'U' ? 8 : 0;
    if (first == 'N' || (uint8_t)first >= 0x80)
        return unsupported("%s", "a backslash before N or before a character beyond ASCII");
    *at += letter || digits;
    if (letter)
        *point = (uint8_t)meanings[letter - letters];
    else if (digits && read_digits(point, at, digits, 16) < digits)
        return fail(PARE_BAD_INPUT, "\\%c needs %zu hexadecimal digits", first, digits);
    else if (!digits && !read_digits(point, at, 3, 8))
        *point = '\\'; /* no escape at all */
    return *point <= 0x10FFFF && utf8proc_codepoint_valid((int32_t)*point)
               ? PARE_OK
               : unsupported("the character U+%04X", *point);
}

pare_status literal_read_string(struct value *string, size_t *size, struct arena *arena,
                                struct span text) {
    size_t end = 1, used = 0;
    while (end < text.size && text.text[end] != text.text[0])
        end += text.text[end] == '\\' ? 2 : 1;
    if (end >= text.size)
        return fail(PARE_BAD_INPUT, "a string is never closed");
    char *bytes;
    TRY(ARENA_ALLOC(arena, bytes, end)); /* no escape is shorter than what it stands for */
    for (const char *at = text.text + 1; at < text.text + end;) {
        if (*at++ != '\\') {
            bytes[used++] = at[-1];
        } else if (*at == '\n') {
            at++;
        } else {
            uint32_t point = 0;
            TRY(read_escape(&point, &at));
            used += (size_t)utf8proc_encode_char((int32_t)point, (uint8_t *)bytes + used);
        }
    }
    *string = string_value((struct span){bytes, used});
    *size = end + 1;
    return PARE_OK;
}

double real_from_text(const char *text, char **end) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); /* built in, so it cannot fail */
    double real = strtod_l(text, end, plain);
    freelocale(plain);
    return real;
}

pare_status literal_read_number(struct value *number, size_t *size, const char *text,
                                bool whole_only) {
    const char *after = text + strspn(text, DIGITS);
    bool has_fraction = after[0] == '.' && isdigit((uint8_t)after[1]);
    bool has_exponent = (after[0] == 'e' || after[0] == 'E') &&
                        isdigit((uint8_t)after[1 + (after[1] == '+' || after[1] == '-')]);
    char *end;
    if (!whole_only && (has_fraction || has_exponent)) {
        TRY(value_from_real(number, real_from_text(text, &end)));
    } else {
        errno = 0;
        *number = integer_value(strtoll(text, &end, 10));
        if (errno)
            return unsupported("%s", "an integer beyond 64 bits");
        if (text[0] == '0' && number->integer)
            return fail(PARE_BAD_INPUT, "an integer starts with 0");
    }
    if (*end == '_' || (end == text + 1 && text[0] == '0' && *end && strchr("bBoOxX", *end)))
        return unsupported("%s", "a number with underscores or in another base");
    *size = (size_t)(end - text);
    return PARE_OK;
}
