/* The lines of a UTF-8 file or pipe, with memory that follows the longest line. */
#ifndef PARE_TEXT_DATASET_LINES_H
#define PARE_TEXT_DATASET_LINES_H

#include "text/buffer.h"
#include "text/dataset/stream.h"

#define LONGEST_LINE (256 * MIB)

struct line_reader {
    const char *path;
    struct stream *stream;
    struct buffer window; /* what was read from the file; bytes before `start` are used up */
    size_t start;
    bool at_end;
    size_t number; /* of the latest line, from 1 */
};

struct line {
    struct span content; /* without LF, CRLF or CR, until the next call; NULL text after the last */
    bool ended;          /* false for a last line that has no line end */
};

/* Borrows `path`. A reader that is zeroed, or failed to open, may be closed. */
pare_status lines_open(struct line_reader *reader, const char *path);
void lines_close(struct line_reader *reader);

/* Before the first line is taken: the file's first 64 KiB, after any byte order mark. */
struct span lines_opening(const struct line_reader *reader);

pare_status lines_next(struct line_reader *reader, struct line *line);

/* Before the first line is taken: the first line that is not blank, unchecked and not used up. */
pare_status lines_peek(struct line_reader *reader, struct span *content);

/* For a format that has no lines: at least `wanted` unchecked bytes, unless the file ends first.
 * They last until the next call, and lines_use counts the line ends of those that it uses up. */
pare_status lines_unread(struct line_reader *reader, size_t wanted, struct span *text);
void lines_use(struct line_reader *reader, size_t size);

#endif
