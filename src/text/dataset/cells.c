#include "text/dataset/cells.h"

static pare_status refuse(const struct cell_reader *reader, const char *why) {
    return fail(PARE_BAD_INPUT, "%s:%zu: %s", reader->lines->path, reader->line, why);
}

static pare_status next_line(struct cell_reader *reader) {
    struct line line;
    TRY(lines_next(reader->lines, &line));
    reader->rest = line.content;
    return PARE_OK;
}

pare_status cells_begin_row(struct cell_reader *reader) {
    do
        TRY(next_line(reader));
    while (reader->rest.text && text_is_blank(reader->rest));
    reader->line = reader->lines->number;
    return PARE_OK;
}

static pare_status take_line(struct cell_reader *reader) {
    const char *end = reader->rest.text + reader->rest.size;
    const char *next = reader->lines->window.text + reader->lines->start;
    if (reader->cell.size > LONGEST_LINE)
        return refuse(reader, "a quote is not closed within the limit of 256 MiB");
    TRY(buffer_append(&reader->cell, reader->rest));
    TRY(buffer_append(&reader->cell, reader->keeps_line_ends
                                         ? (struct span){end, (size_t)(next - end)}
                                         : SPAN("\n")));
    return next_line(reader);
}

/* From after an opening quote to after the closing one. */
static pare_status read_quoted(struct cell_reader *reader) {
    for (struct span *rest = &reader->rest; rest->text;) {
        size_t at = span_find(*rest, SPAN("\""));
        if (at == rest->size) {
            TRY(take_line(reader));
            continue;
        }
        bool doubled = at + 1 < rest->size && rest->text[at + 1] == '"';
        TRY(buffer_append(&reader->cell, span_slice(*rest, 0, at + doubled)));
        *rest = span_slice(*rest, at + 1 + doubled, rest->size);
        if (!doubled)
            return !rest->size || rest->text[0] == reader->separator
                       ? PARE_OK
                       : refuse(reader, "a closing quote must end its cell; a quote inside one is "
                                        "written twice");
    }
    return refuse(reader, "a quote is never closed");
}

pare_status cells_next(struct cell_reader *reader) {
    struct span *rest = &reader->rest;
    reader->cell.size = 0;
    if (span_starts_with(*rest, SPAN("\""))) {
        *rest = span_slice(*rest, 1, rest->size);
        TRY(read_quoted(reader));
    }
    size_t end = span_find(*rest, (struct span){&reader->separator, 1});
    TRY(buffer_append(&reader->cell, span_slice(*rest, 0, end)));
    *rest = end < rest->size ? span_slice(*rest, end + 1, rest->size) : (struct span){0};
    return PARE_OK;
}
