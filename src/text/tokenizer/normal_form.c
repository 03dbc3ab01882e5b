#include "text/tokenizer/normal_form.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "text/tokenizer/unicode.h"

enum {
    LONGEST_DECOMPOSITION = 18 /* U+FDFA */
};

/* `tokenizers` normalizes by Unicode 9, so it passes over the characters of versions 10 to 17
 * that decompose, compose or have a combining class. These are they, and U+11A7, which never
 * composes but which utf8proc 2.8 swallows after a Hangul syllable. */
static const int32_t untouched[][2] = {
    {0x07FD, 0x07FD},   {0x0897, 0x089F},   {0x08CA, 0x08D3},   {0x09FE, 0x09FE},
    {0x0C3C, 0x0C3C},   {0x0D3B, 0x0D3C},   {0x0EBA, 0x0EBA},   {0x11A7, 0x11A7},
    {0x1715, 0x1715},   {0x1ABF, 0x1ADD},   {0x1AE0, 0x1AEB},   {0x1DF6, 0x1DFA},
    {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},   {0xAB69, 0xAB69},
    {0x105C9, 0x105C9}, {0x105D2, 0x105D2}, {0x105DA, 0x105DA}, {0x105E4, 0x105E4},
    {0x10781, 0x107BA}, {0x10D24, 0x10D27}, {0x10D69, 0x10D6D}, {0x10EAB, 0x10EAC},
    {0x10EFA, 0x10EFB}, {0x10EFD, 0x10EFF}, {0x10F46, 0x10F50}, {0x10F82, 0x10F85},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11382, 0x11385}, {0x1138B, 0x11391},
    {0x113B8, 0x113B8}, {0x113BB, 0x113BB}, {0x113C2, 0x113C9}, {0x113CE, 0x113D0},
    {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11930, 0x11930}, {0x11935, 0x11935},
    {0x11938, 0x11938}, {0x1193D, 0x1193E}, {0x11943, 0x11943}, {0x119E0, 0x119E0},
    {0x11A34, 0x11A34}, {0x11A47, 0x11A47}, {0x11A99, 0x11A99}, {0x11D42, 0x11D42},
    {0x11D44, 0x11D45}, {0x11D97, 0x11D97}, {0x11F41, 0x11F42}, {0x1611E, 0x16129},
    {0x1612F, 0x1612F}, {0x16D63, 0x16D63}, {0x16D67, 0x16D6A}, {0x16FF0, 0x16FF1},
    {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E08F}, {0x1E130, 0x1E136}, {0x1E2AE, 0x1E2AE},
    {0x1E2EC, 0x1E2EF}, {0x1E4EC, 0x1E4EF}, {0x1E5EE, 0x1E5EF}, {0x1E6E3, 0x1E6E3},
    {0x1E6E6, 0x1E6E6}, {0x1E6EE, 0x1E6EF}, {0x1E6F5, 0x1E6F5}, {0x1F16C, 0x1F16C},
    {0x1FBF0, 0x1FBF9},
};

static int locate(const void *key, const void *item) {
    int32_t point = *(const int32_t *)key;
    const int32_t *range = item;
    return (point > range[1]) - (point < range[0]);
}

static bool is_untouched(int32_t point) {
    return bsearch(&point, untouched, COUNT_OF(untouched), sizeof *untouched, locate) != NULL;
}

/* The decomposed characters of a stretch of text that nothing outside it can change. */
struct stretch {
    int32_t *points;
    size_t count, capacity;
    uint64_t *keys;
    size_t key_capacity;
};

static int combining_class(int32_t point) {
    return utf8proc_get_property(point)->combining_class;
}

static int by_key(const void *a, const void *b) {
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

/* A stable sort by combining class. utf8proc's own takes quadratic time on a long run of marks. */
static pare_status sort_marks(struct stretch *stretch, int32_t *marks, size_t count) {
    enum {
        POINT_BITS = 21,
        CLASS_SHIFT = 56
    };
    TRY(RESERVE(stretch->keys, stretch->key_capacity, count));
    for (size_t i = 0; i < count; i++)
        stretch->keys[i] = (uint64_t)combining_class(marks[i]) << CLASS_SHIFT | i << POINT_BITS |
                           (uint64_t)marks[i];
    qsort(stretch->keys, count, sizeof *stretch->keys, by_key);
    for (size_t i = 0; i < count; i++)
        marks[i] = (int32_t)(stretch->keys[i] & ((1U << POINT_BITS) - 1));
    return PARE_OK;
}

static pare_status flush(struct buffer *out, struct stretch *stretch, struct normal_form form) {
    size_t count = stretch->count;
    stretch->count = 0;
    for (size_t start = 0, end; start < count; start = end + 1) {
        for (end = start; end < count && combining_class(stretch->points[end]);)
            end++;
        if (end - start > 1)
            TRY(sort_marks(stretch, stretch->points + start, end - start));
    }
    if (form.composed && count > 1)
        count = (size_t)utf8proc_normalize_utf32(stretch->points, (utf8proc_ssize_t)count,
                                                 UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (size_t i = 0; i < count; i++)
        TRY(buffer_append_character(out, stretch->points[i]));
    return PARE_OK;
}

static pare_status decompose(struct stretch *stretch, int32_t point, struct normal_form form) {
    TRY(RESERVE(stretch->points, stretch->capacity, stretch->count + LONGEST_DECOMPOSITION));
    stretch->count += (size_t)utf8proc_decompose_char(
        point, stretch->points + stretch->count, LONGEST_DECOMPOSITION,
        UTF8PROC_DECOMPOSE | (form.compatible ? UTF8PROC_COMPAT : 0), NULL);
    return PARE_OK;
}

static pare_status normalize(struct buffer *out, struct stretch *stretch, struct span text,
                             struct normal_form form) {
    for (size_t at = 0; at < text.size;) {
        size_t ascii_end = at;
        while (ascii_end < text.size && (uint8_t)text.text[ascii_end] < 0x80)
            ascii_end++;
        if (ascii_end > at) {
            /* Of a run of ASCII, only the last character can change: marks may follow it. */
            TRY(flush(out, stretch, form));
            TRY(buffer_append(out, span_slice(text, at, ascii_end - 1)));
            at = ascii_end - 1;
        }
        int32_t point = character_at(text.text + at);
        at += character_size(text.text[at]);
        if (is_untouched(point)) {
            TRY(flush(out, stretch, form));
            TRY(buffer_append_character(out, point));
        } else {
            TRY(decompose(stretch, point, form));
        }
    }
    return flush(out, stretch, form);
}

pare_status append_normal_form(struct buffer *out, struct span text, struct normal_form form) {
    struct stretch stretch = {0};
    pare_status status = normalize(out, &stretch, text, form);
    mem_free(stretch.points);
    mem_free(stretch.keys);
    return status;
}
