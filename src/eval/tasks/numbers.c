#include "eval/tasks/numbers.h"

#include "eval/tasks/wording.h"

#define MARK SPAN("#### ")
#define DIGITS "0123456789"

/* The match of -?[allowed]{least,} at the start of `text`. */
static struct span leading_number(struct span text, const char *allowed, size_t least) {
    size_t sign = span_starts_with(text, SPAN("-")), end = sign;
    while (end < text.size && text.text[end] && strchr(allowed, text.text[end]))
        end++;
    return span_slice(text, 0, end - sign >= least ? end : 0);
}

/* Moves *text past its first mark, if it has one. */
static bool pass_mark(struct span *text) {
    size_t at = span_find(*text, MARK);
    if (at == text->size)
        return false;
    *text = span_slice(*text, at + MARK.size, text->size);
    return true;
}

struct span final_number(struct span solution) {
    while (pass_mark(&solution)) {
    }
    solution = stripped(solution);
    struct span number = leading_number(solution, "$.," DIGITS, 1);
    return span_slice(solution, 0, number.size == solution.size ? number.size : 0);
}

struct span marked_number(struct span text) {
    struct span number = SPAN("");
    while (!number.size && pass_mark(&text))
        number = leading_number(text, ".," DIGITS, 1);
    return number;
}

struct span last_number(struct span text) {
    struct span last = SPAN("");
    while (text.size) {
        struct span number = leading_number(text, "$.," DIGITS, 2);
        if (!number.size)
            number = leading_number(text, DIGITS, 1);
        if (number.size)
            last = number;
        text = span_slice(text, size_max(number.size, 1), text.size);
    }
    return last;
}

static bool is_ignored(char character) {
    return character == ',' || character == '$';
}

static struct span without_period(struct span number) {
    while (number.size && is_ignored(number.text[number.size - 1]))
        number.size--;
    number.size -= number.size && number.text[number.size - 1] == '.';
    return number;
}

/* Takes the next character that counts, or gives 0. */
static char take_character(struct span *number) {
    while (number->size) {
        number->size--;
        if (!is_ignored(*number->text++))
            return number->text[-1];
    }
    return 0;
}

bool same_number(struct span a, struct span b) {
    if (!a.size || !b.size)
        return false;
    a = without_period(a);
    b = without_period(b);
    while (a.size || b.size)
        if (take_character(&a) != take_character(&b))
            return false;
    return true;
}
