#include "text/tokenizer/dialect.h"

#include <stdio.h>

#include "text/tokenizer/unicode.h"

/* Members of classes. PCRE2's own \s has U+180E, and its \w varies with its version. */
#define SPACES "\\t-\\r\\x85\\p{Z}"
#define NOT_SPACES                                                                                 \
    "\\x00-\\x08\\x0E-\\x1F!-\\x84\\x86-\\x9F\\xA1-\\x{167F}\\x{1681}-\\x{1FFF}"                   \
    "\\x{200B}-\\x{2027}\\x{202A}-\\x{202E}\\x{2030}-\\x{205E}\\x{2060}-\\x{2FFF}"                 \
    "\\x{3001}-\\x{10FFFF}"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

struct translation {
    struct buffer *out;
    struct span rest;
    bool recent;
    size_t class_depth, group_depth;
    size_t caseless_depth; /* of the outermost open (?i: group; 0 outside any */
};

static bool is_among(char character, const char *set) {
    return character && strchr(set, character);
}

/* The end of the run of characters from `set` that starts `start` bytes ahead. */
static size_t run_end(const struct translation *t, size_t start, const char *set) {
    while (start < t->rest.size && is_among(t->rest.text[start], set))
        start++;
    return start;
}

static char peek(const struct translation *t, size_t ahead) {
    return (char)(ahead < t->rest.size ? t->rest.text[ahead] : 0);
}

static pare_status emit(struct translation *t, const char *text) {
    return buffer_append(t->out, (struct span){text, strlen(text)});
}

static struct span take(struct translation *t, size_t size) {
    struct span taken = span_slice(t->rest, 0, size_min(size, t->rest.size));
    t->rest = span_slice(t->rest, taken.size, t->rest.size);
    return taken;
}

static pare_status copy(struct translation *t, size_t size) {
    return buffer_append(t->out, take(t, size));
}

static pare_status refuse(struct translation *t, size_t size, const char *where) {
    struct span construct = take(t, size);
    return fail(PARE_UNSUPPORTED, "%.*s%s is not implemented in regular expressions",
                SPAN_QUOTED(construct), where);
}

static pare_status emit_category(struct translation *t, struct span name) {
    TRY(emit(t, "\\p{"));
    TRY(buffer_append(t->out, name));
    TRY(emit(t, "}"));
    for (size_t i = 0; t->recent && i < recent_range_count; i++) {
        const struct recent_range *range = &recent_ranges[i];
        if (!span_starts_with((struct span){range->category, 2}, name))
            continue;
        char members[32];
        snprintf(members, sizeof members, "\\x{%X}-\\x{%X}", range->first, range->last);
        TRY(emit(t, members));
    }
    return PARE_OK;
}

/* An escape of `size` bytes that stands for a Unicode category or for all the others. */
static pare_status translate_category(struct translation *t, size_t size, struct span name,
                                      bool negated) {
    /* Recent characters can be added to a class, but not taken from one. */
    if (negated && t->class_depth)
        return refuse(t, size, " inside [ ]");
    take(t, size);
    if (t->class_depth)
        return emit_category(t, name);
    TRY(emit(t, negated ? "[^" : "["));
    TRY(emit_category(t, name));
    return emit(t, "]");
}

static pare_status translate_property(struct translation *t) {
    size_t end = run_end(t, 3, LETTERS "_^");
    if (peek(t, 2) != '{' || peek(t, end) != '}')
        return refuse(t, end, "");
    struct span name = span_slice(t->rest, 3, end);
    /* Scripts, and the categories that hold unassigned characters, depend on PCRE2's version. */
    bool known = (name.size == 1 || name.size == 2) && is_among(name.text[0], "LMNPSZ");
    if (!known && !span_equals(name, SPAN("Cc")) && !span_equals(name, SPAN("Cf")))
        return refuse(t, end + 1, "");
    if (t->caseless_depth && name.size == 2 && name.text[0] == 'L')
        return refuse(t, end + 1, " inside (?i: )");
    return translate_category(t, end + 1, name, peek(t, 1) == 'P');
}

static pare_status translate_escape(struct translation *t) {
    char letter = peek(t, 1);
    switch (letter) {
    case 's':
        take(t, 2);
        return emit(t, t->class_depth ? SPACES : "[" SPACES "]");
    case 'S':
        take(t, 2);
        return emit(t, t->class_depth ? NOT_SPACES : "[^" SPACES "]");
    case 'd':
    case 'D':
        return translate_category(t, 2, SPAN("Nd"), letter == 'D');
    case 'p':
    case 'P':
        return translate_property(t);
    case 'v':
        take(t, 2);
        return emit(t, "\\x0B");
    case 'u':
        if (run_end(t, 2, HEX_DIGITS) < 6)
            return refuse(t, run_end(t, 2, HEX_DIGITS), "");
        take(t, 2);
        TRY(emit(t, "\\x{"));
        TRY(copy(t, 4));
        return emit(t, "}");
    case 'x':
        if (peek(t, 2) == '{')
            return copy(t, run_end(t, 3, HEX_DIGITS) + 1);
        /* Above 7F, Oniguruma means a byte of UTF-8 and PCRE2 a character. */
        return is_among(peek(t, 2), "01234567") ? copy(t, 3) : refuse(t, 4, "");
    default:
        return is_among(letter, LETTERS DIGITS) && !is_among(letter, "tnrfaeAzZ") ? refuse(t, 2, "")
                                                                                  : copy(t, 2);
    }
}

/* A class inside a class adds its members, so its brackets can go. */
static pare_status open_class(struct translation *t) {
    if (t->class_depth++) {
        if (is_among(peek(t, 1), "^:]-"))
            return refuse(t, 2, " inside [ ]");
        take(t, 1);
        return PARE_OK;
    }
    TRY(copy(t, peek(t, 1) == '^' ? 2 : 1));
    return peek(t, 0) == ']' ? copy(t, 1) : PARE_OK;
}

static pare_status translate_in_class(struct translation *t) {
    /* Without the inner brackets, a hyphen beside them would make a range. */
    if (span_starts_with(t->rest, SPAN("&&")) || span_starts_with(t->rest, SPAN("-[")) ||
        (t->class_depth > 1 && span_starts_with(t->rest, SPAN("]-"))))
        return refuse(t, 2, " inside [ ]");
    if (span_starts_with(t->rest, SPAN("-]")) || peek(t, 0) == '^') {
        TRY(emit(t, "\\"));
    } else if (peek(t, 0) == ']' && --t->class_depth) {
        take(t, 1);
        return PARE_OK;
    }
    return copy(t, 1);
}

static pare_status open_group(struct translation *t) {
    t->group_depth++;
    if (span_starts_with(t->rest, SPAN("(?i:")) && !t->caseless_depth)
        t->caseless_depth = t->group_depth;
    const struct span openers[] = {SPAN("(?:"), SPAN("(?i:"), SPAN("(?="), SPAN("(?!"),
                                   SPAN("(?>"), SPAN("(?<="), SPAN("(?<!")};
    for (size_t i = 0; i < COUNT_OF(openers); i++)
        if (span_starts_with(t->rest, openers[i]))
            return copy(t, openers[i].size);
    return is_among(peek(t, 1), "?*") ? refuse(t, run_end(t, 2, LETTERS "-") + 1, "") : copy(t, 1);
}

/* To Oniguruma, x{1,3}+ and x{2}? repeat x{1,3} and x{2}, and x{,3} is x{0,3}. */
static pare_status translate_interval(struct translation *t) {
    size_t comma = run_end(t, 1, DIGITS), end = run_end(t, 1, DIGITS ",");
    if (peek(t, end) != '}' || end == 1)
        return copy(t, 1);
    char next = peek(t, end + 1);
    if (next == '+' || (next == '?' && comma == end))
        return refuse(t, end + 2, "");
    return comma == 1 ? refuse(t, end + 1, "") : copy(t, end + 1);
}

static pare_status translate_next(struct translation *t) {
    char next = peek(t, 0);
    if (next == '\\')
        return translate_escape(t);
    if (next == '[')
        return open_class(t);
    if (t->class_depth)
        return translate_in_class(t);
    if (next == '(')
        return open_group(t);
    if (next == '{')
        return translate_interval(t);
    if (next == ')' && t->group_depth && t->group_depth-- == t->caseless_depth)
        t->caseless_depth = 0;
    return copy(t, 1);
}

pare_status dialect_translate(struct buffer *out, struct span source, bool recent) {
    struct translation translation = {.out = out, .rest = source, .recent = recent};
    while (translation.rest.size)
        TRY(translate_next(&translation));
    return PARE_OK;
}
