/* Takes pieces off the front of a text that may hold LaTeX. What does not match takes nothing. */
#ifndef PARE_RL_MATH_SCANNER_H
#define PARE_RL_MATH_SCANNER_H

#include "text/buffer.h"

#define MINUS_SIGN "\u2212"
#define ONE_OF(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Not those of ctype.h, which follow the locale. */
static inline bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

static inline bool is_letter(char character) {
    return (character | ' ') >= 'a' && (character | ' ') <= 'z';
}

/* 0 at the end. */
static inline char peek(struct span rest) {
    return (char)(rest.size ? *rest.text : 0);
}

static inline struct span take_bytes(struct span *rest, size_t size) {
    struct span taken = span_slice(*rest, 0, size);
    *rest = span_slice(*rest, size, rest->size);
    return taken;
}

static inline struct span take_while(struct span *rest, bool (*belongs)(char)) {
    size_t size = 0;
    while (size < rest->size && belongs(rest->text[size]))
        size++;
    return take_bytes(rest, size);
}

/* A piece that ends in a letter matches only where no letter follows: \right is not in
 * \rightarrow. */
static inline bool take(struct span *rest, const char *piece) {
    if (peek(*rest) != *piece)
        return false;
    size_t size = strlen(piece);
    if (!span_starts_with(*rest, (struct span){piece, size}) ||
        (is_letter(piece[size - 1]) && size < rest->size && is_letter(rest->text[size])))
        return false;
    take_bytes(rest, size);
    return true;
}

static inline bool take_any(struct span *rest, const char *const *pieces) {
    for (; *pieces; pieces++)
        if (take(rest, *pieces))
            return true;
    return false;
}

/* Within a line. Returns whether there were any. */
static inline bool take_spaces(struct span *rest) {
    static const char *const spaces[] = {" ",      "\t",     "~",      "\\ ",    "\\,",
                                         "\\;",    "\\:",    "\\!",    "\\quad", "\\qquad",
                                         "\u00A0", "\u2009", "\u202F", NULL};
    size_t before = rest->size;
    while (take_any(rest, spaces))
        continue;
    return rest->size < before;
}

/* What changes how an answer looks, and not what it says. */
static inline bool take_layout(struct span *rest) {
    static const char *const layout[] = {
        "\n", "\r", "$", "\\$", "\\(", "\\)", "\\[", "\\]", "\\left", "\\right", "\\displaystyle",
        NULL};
    return take_spaces(rest) || take_any(rest, layout);
}

/* With its opening brace. */
static inline bool take_font(struct span *rest) {
    static const char *const fonts[] = {"\\text",   "\\textbf", "\\textit", "\\textrm",
                                        "\\mathrm", "\\mathbf", "\\mbox",   NULL};
    struct span ahead = *rest;
    if (!take_any(&ahead, fonts))
        return false;
    take_spaces(&ahead);
    if (!take(&ahead, "{"))
        return false;
    *rest = ahead;
    return true;
}

static inline bool take_frac(struct span *rest) {
    return take_any(rest, ONE_OF("\\frac", "\\dfrac", "\\tfrac", "\\cfrac"));
}

#endif
