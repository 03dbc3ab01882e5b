/* Characters as `tokenizers` sees them. All text here is valid UTF-8. */
#ifndef PARE_TEXT_TOKENIZER_UNICODE_H
#define PARE_TEXT_TOKENIZER_UNICODE_H

#include "text/buffer.h"

static inline size_t character_size(char lead) {
    uint8_t byte = (uint8_t)lead;
    return 1 + (size_t)(byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
}

static inline int32_t character_at(const char *text) {
    size_t size = character_size(text[0]);
    if (size == 1)
        return (uint8_t)text[0];
    int32_t point = (uint8_t)text[0] & (0x7F >> size);
    for (size_t i = 1; i < size; i++)
        point = point << 6 | (text[i] & 0x3F);
    return point;
}

/* Where the character before `end` starts. */
static inline size_t character_before(const char *text, size_t end) {
    while ((text[--end] & 0xC0) == 0x80)
        ;
    return end;
}

static inline int32_t character_ending_at(const char *text, size_t end) {
    return character_at(text + character_before(text, end));
}

pare_status buffer_append_character(struct buffer *buffer, int32_t point);

/* The end of the white space that starts at `start`, and the start of that which ends at `end`. */
size_t skip_spaces(struct span text, size_t start);
size_t skip_spaces_backwards(struct span text, size_t end);

bool character_is_word(int32_t point);

pare_status append_lowercase(struct buffer *out, struct span text);

/* Characters whose category is newer than Unicode 14, which is what PCRE2 10.42 knows.
 * The regular expressions of `tokenizers` know Unicode 16. */
struct recent_range {
    int32_t first, last;
    char category[3];
};

extern const struct recent_range recent_ranges[];
extern const size_t recent_range_count;

bool has_recent_characters(struct span text);

#endif
