#include "text/dataset/lines.h"

#include "base/utf8.h"

#define READ_BYTES (64 * KIB)

static struct span unread(const struct line_reader *reader) {
    return span_slice(buffer_span(&reader->window), reader->start, reader->window.size);
}

static pare_status read_more(struct line_reader *reader) {
    struct buffer *window = &reader->window;
    if (reader->start) {
        window->size -= reader->start;
        memmove(window->text, window->text + reader->start, window->size);
        reader->start = 0;
    }
    TRY(buffer_reserve(window, READ_BYTES));
    size_t count;
    TRY(stream_read(reader->stream, window->text + window->size, READ_BYTES, &count));
    window->size += count;
    reader->at_end = count < READ_BYTES;
    return PARE_OK;
}

pare_status lines_open(struct line_reader *reader, const char *path) {
    *reader = (struct line_reader){.path = path};
    TRY(stream_open(&reader->stream, path));
    TRY(read_more(reader));
    reader->start = reader->window.size - without_byte_order_mark(unread(reader)).size;
    return PARE_OK;
}

void lines_close(struct line_reader *reader) {
    stream_close(reader->stream);
    buffer_free(&reader->window);
}

struct span lines_opening(const struct line_reader *reader) {
    return unread(reader);
}

static bool is_line_end(char byte) {
    return byte == '\n' || byte == '\r';
}

/* Reads on to the first line end at or after `from`, or to the file's end. Both `from` and *end
 * count from the first unread byte. */
static pare_status find_line_end(struct line_reader *reader, size_t from, size_t *end) {
    for (;;) {
        struct span text = unread(reader);
        while (from < text.size && text.text[from] && !is_line_end(text.text[from]))
            from++;
        *end = from;
        if (from < text.size && !text.text[from])
            return fail(PARE_BAD_INPUT,
                        "%s:%zu: a zero byte, so the file is binary or UTF-16; give text or "
                        "JSONL in UTF-8",
                        reader->path, reader->number + 1);
        if (*end > LONGEST_LINE)
            return fail(PARE_BAD_INPUT, "%s:%zu: the line is longer than the limit of %zu MiB",
                        reader->path, reader->number + 1, LONGEST_LINE / MIB);
        /* One byte more tells CR from CRLF. */
        if (from + 1 < text.size || reader->at_end)
            return PARE_OK;
        TRY(read_more(reader));
    }
}

pare_status lines_next(struct line_reader *reader, struct line *line) {
    *line = (struct line){0};
    size_t end;
    TRY(find_line_end(reader, 0, &end));
    struct span text = unread(reader);
    if (!text.size)
        return PARE_OK;
    bool ended = end < text.size;
    reader->start += end + ended + span_starts_with(span_slice(text, end, text.size), SPAN("\r\n"));
    reader->number++;
    size_t valid = utf8_valid_prefix(text.text, end);
    if (valid < end)
        return fail(PARE_BAD_INPUT,
                    "%s:%zu: byte %zu (0x%02X) is not valid UTF-8; convert the file with iconv",
                    reader->path, reader->number, valid + 1, (uint8_t)text.text[valid]);
    *line = (struct line){span_slice(text, 0, end), ended};
    return PARE_OK;
}

pare_status lines_peek(struct line_reader *reader, struct span *content) {
    size_t start = unread(reader).size - text_skip_blanks(unread(reader)).size, end;
    TRY(find_line_end(reader, start, &end));
    *content = span_slice(unread(reader), start, end);
    return PARE_OK;
}

pare_status lines_unread(struct line_reader *reader, size_t wanted, struct span *text) {
    while (unread(reader).size < wanted && !reader->at_end)
        TRY(read_more(reader));
    *text = unread(reader);
    return PARE_OK;
}

void lines_use(struct line_reader *reader, size_t size) {
    for (size_t end = reader->start + size; reader->start < end; reader->start++)
        reader->number += reader->window.text[reader->start] == '\n';
}
