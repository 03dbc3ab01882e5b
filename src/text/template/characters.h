/* Characters as Python sees them. All text here is valid UTF-8. */
#ifndef PARE_TEXT_TEMPLATE_CHARACTERS_H
#define PARE_TEXT_TEMPLATE_CHARACTERS_H

#include "text/template/machine.h"
#include "text/tokenizer/unicode.h"

static inline bool span_ends_with(struct span text, struct span end) {
    return text.size >= end.size && !memcmp(text.text + text.size - end.size, end.text, end.size);
}

size_t characters_count(struct span text);

/* The bytes of the first `count` characters, or of all there are. */
size_t characters_skip(struct span text, size_t count);

bool character_is_blank(int32_t point);
bool character_is_printable(int32_t point);

/* Without the characters of `set` at one end; without white space if `set` is NULL. */
struct span strip_start(struct span text, const struct span *set);
struct span strip_end(struct span text, const struct span *set);

/* Takes a line off *text. Returns it without its end. */
struct span take_line(struct span *text);

enum letter_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE,       /* str.title: a word is a run of letters */
    CASE_JINJA_TITLE, /* the filter: a word follows white space, a hyphen or an opening bracket */
};

pare_status write_in_case(struct machine *machine, struct span text, enum letter_case style);

#endif
