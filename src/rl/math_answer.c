#include "rl/math_answer.h"

#include "eval/tasks/wording.h"
#include "rl/math_number.h"
#include "rl/math_scanner.h"

#define MARK SPAN("####")
#define MAX_FONT_DEPTH 64

struct answer {
    struct span variable; /* the x of "x = 5" */
    struct span value;
    struct span prose; /* where the last number may stand in for a value that is none */
};

/* `rest` begins after an opening brace. */
static bool take_group(struct span *content, struct span *rest) {
    for (size_t at = 0, depth = 1; at < rest->size; at++) {
        char character = rest->text[at];
        at += character == '\\';
        depth += character == '{';
        if (character == '}' && --depth == 0) {
            *content = span_slice(take_bytes(rest, at + 1), 0, at);
            return true;
        }
    }
    return false;
}

/* Passes over one that is cut off, or empty as in an echo of the instructions. */
static bool find_last_box(struct span *content, struct span text) {
    for (size_t at = text.size; at--;) {
        struct span rest = span_slice(text, at, text.size);
        if (peek(rest) != '\\' || !take_any(&rest, ONE_OF("\\boxed", "\\fbox")))
            continue;
        take_spaces(&rest);
        if (!take(&rest, "{"))
            continue;
        if (take_group(content, &rest) && stripped(*content).size)
            return true;
        /* A box around this one is no better, so nothing is scanned twice. */
        text.size = at;
    }
    return false;
}

static bool pass_last_mark(struct span *text) {
    for (size_t at = text->size; at--;)
        if (span_starts_with(span_slice(*text, at, text->size), MARK)) {
            take_bytes(text, at + MARK.size);
            return true;
        }
    return false;
}

/* Of "x =", "\theta =" or "a_{10} =". */
static struct span take_variable(struct span *value) {
    struct span rest = *value, subscript;
    while (take_layout(&rest))
        continue;
    const char *start = rest.text;
    take(&rest, "\\");
    if (!take_while(&rest, is_letter).size)
        return SPAN("");
    if (take(&rest, "_{"))
        take_group(&subscript, &rest);
    else if (take(&rest, "_") && !take_while(&rest, is_digit).size)
        take_while(&rest, is_letter);
    struct span variable = {start, (size_t)(rest.text - start)};
    take_spaces(&rest);
    if (!take(&rest, "="))
        return SPAN("");
    *value = rest;
    return variable;
}

static struct answer find_answer(struct span text) {
    struct answer answer = {.prose = SPAN("")};
    if (!find_last_box(&answer.value, text)) {
        bool marked = pass_last_mark(&text);
        answer.value = answer.prose = stripped(text);
        if (marked)
            answer.value.size = span_find(answer.value, SPAN("\n"));
    }
    answer.variable = take_variable(&answer.value);
    return answer;
}

/* Drops the braces around one character, so that x^{2} is x^2 and \frac{1}{2} is \frac12. */
static pare_status close_group(struct buffer *plain) {
    size_t size = plain->size;
    if (size < 2 || plain->text[size - 2] != '{' || (size > 2 && plain->text[size - 3] == '\\'))
        return buffer_append(plain, SPAN("}"));
    plain->text[size - 2] = plain->text[size - 1];
    plain->size--;
    return PARE_OK;
}

/* Drops a final period, and the parentheses of a choice such as (B). */
static void trim(struct buffer *plain) {
    plain->size -= plain->size && plain->text[plain->size - 1] == '.';
    if (plain->size == 3 && plain->text[0] == '(' && is_letter(plain->text[1]) &&
        plain->text[2] == ')') {
        plain->text[0] = plain->text[1];
        plain->size = 1;
    }
}

static pare_status normalize(struct buffer *plain, struct span rest) {
    bool opened_by_font[MAX_FONT_DEPTH] = {0};
    size_t depth = 0;
    while (rest.size) {
        if (take_layout(&rest))
            continue;
        if (depth < MAX_FONT_DEPTH && take_font(&rest)) {
            opened_by_font[depth++] = true;
        } else if (take(&rest, "}")) {
            depth -= depth > 0;
            if (depth < MAX_FONT_DEPTH && opened_by_font[depth])
                opened_by_font[depth] = false;
            else
                TRY(close_group(plain));
        } else if (take_frac(&rest)) {
            TRY(buffer_append(plain, SPAN("\\frac")));
        } else if (take(&rest, MINUS_SIGN)) {
            TRY(buffer_append(plain, SPAN("-")));
        } else {
            depth += peek(rest) == '{';
            size_t size = peek(rest) == '\\' ? size_min(2, rest.size) : 1;
            TRY(buffer_append(plain, take_bytes(&rest, size)));
        }
    }
    trim(plain);
    return PARE_OK;
}

static pare_status same_text(bool *same, struct span a, struct span b) {
    struct buffer plain_a = {0}, plain_b = {0};
    pare_status status = normalize(&plain_a, a);
    if (status == PARE_OK)
        status = normalize(&plain_b, b);
    *same = span_equals(buffer_span(&plain_a), buffer_span(&plain_b));
    buffer_free(&plain_a);
    buffer_free(&plain_b);
    return status;
}

pare_status math_answer_check(struct span reference) {
    struct span value = find_answer(reference).value;
    bool empty, empty_box;
    TRY(same_text(&empty, value, SPAN("")));
    TRY(same_text(&empty_box, value, SPAN("\\boxed{}")));
    if (empty || empty_box)
        return fail(PARE_BAD_INPUT, "the answer holds no value; --reward math needs a bare one, or "
                                    "one in \\boxed{} or after ####");
    return PARE_OK;
}

pare_status math_answer_matches(bool *matches, struct span completion, struct span reference) {
    struct answer given = find_answer(completion), wanted = find_answer(reference);
    *matches = true;
    if (given.variable.size && wanted.variable.size)
        TRY(same_text(matches, given.variable, wanted.variable));
    struct number given_number, wanted_number;
    if (!number_read(&wanted_number, wanted.value))
        return *matches ? same_text(matches, given.value, wanted.value) : PARE_OK;
    if (!number_read(&given_number, given.value))
        *matches = number_find_last(&given_number, given.prose);
    return *matches ? number_equals(matches, &given_number, &wanted_number) : PARE_OK;
}
