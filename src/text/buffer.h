/* Text that is borrowed, and text that grows. Neither ends in a zero. */
#ifndef PARE_TEXT_BUFFER_H
#define PARE_TEXT_BUFFER_H

#include <string.h>
#include <strings.h>

#include "base/memory.h"

struct span {
    const char *text;
    size_t size;
};

#define SPAN(literal) ((struct span){"" literal, sizeof(literal) - 1})

static inline struct span span_of(const char *text) {
    return (struct span){text, strlen(text)};
}

static inline struct span span_slice(struct span span, size_t start, size_t end) {
    return (struct span){span.text + start, end - start};
}

static inline bool span_starts_with(struct span span, struct span prefix) {
    return span.size >= prefix.size && memcmp(span.text, prefix.text, prefix.size) == 0;
}

static inline bool span_equals(struct span a, struct span b) {
    return a.size == b.size && span_starts_with(a, b);
}

static inline bool span_equals_in_any_case(struct span a, struct span b) {
    return a.size == b.size && strncasecmp(a.text, b.text, a.size) == 0;
}

/* Where `part` first begins; the span's size if nowhere. */
static inline size_t span_find(struct span span, struct span part) {
    const char *at = part.size ? memmem(span.text, span.size, part.text, part.size) : NULL;
    return at ? (size_t)(at - span.text) : span.size;
}

static inline struct span without_byte_order_mark(struct span span) {
    return span_starts_with(span, SPAN("\xEF\xBB\xBF")) ? span_slice(span, 3, span.size) : span;
}

/* `text` without the blanks and line ends at its start. */
static inline struct span text_skip_blanks(struct span text) {
    size_t start = 0;
    while (start < text.size && text.text[start] && strchr(" \t\r\n\f\v", text.text[start]))
        start++;
    return span_slice(text, start, text.size);
}

static inline bool text_is_blank(struct span text) {
    return text_skip_blanks(text).size == 0;
}

/* And without those at its end. */
static inline struct span text_trim(struct span text) {
    while (text.size && text_is_blank(span_slice(text, text.size - 1, text.size)))
        text.size--;
    return text_skip_blanks(text);
}

/* For "%.*s" in a message, which has no room for a long text. */
#define SPAN_QUOTED(span) (int)size_min((span).size, 80), (span).text

/* A zeroed buffer is empty and ready. */
struct buffer {
    char *text;
    size_t size, capacity;
};

static inline struct span buffer_span(const struct buffer *buffer) {
    return (struct span){buffer->text ? buffer->text : "", buffer->size};
}

/* Makes room for `size` more bytes. */
static inline pare_status buffer_reserve(struct buffer *buffer, size_t size) {
    return RESERVE(buffer->text, buffer->capacity, buffer->size + size);
}

static inline pare_status buffer_append(struct buffer *buffer, struct span span) {
    if (!span.size)
        return PARE_OK;
    TRY(buffer_reserve(buffer, span.size));
    memcpy(buffer->text + buffer->size, span.text, span.size);
    buffer->size += span.size;
    return PARE_OK;
}

static inline void buffer_free(struct buffer *buffer) {
    mem_free(buffer->text);
    *buffer = (struct buffer){0};
}

#endif
