#include "eval/tasks/reader.h"

#include "base/names.h"

pare_status reader_open(struct question_reader *reader, const char *path, bool may_be_plain,
                        struct arena *arena) {
    *reader = (struct question_reader){.arena = arena, .lines.fd = -1, .labels.fd = -1};
    TRY(ARENA_PRINTF(arena, reader->path, "%s", path));
    TRY(lines_open(&reader->lines, reader->path));
    struct span opening = text_skip_blanks(lines_opening(&reader->lines));
    if (span_starts_with(opening, SPAN("PAR1\x15")))
        return fail(PARE_UNSUPPORTED,
                    "%s is a Parquet file; export it as JSONL, as with datasets' to_json", path);
    if (span_starts_with(opening, SPAN("[")) &&
        span_starts_with(text_skip_blanks(span_slice(opening, 1, opening.size)), SPAN("{")))
        return fail(PARE_UNSUPPORTED,
                    "%s is a JSON array; write one object a line, as with jq -c '.[]'", path);
    reader->is_json = !may_be_plain || span_starts_with(opening, SPAN("{"));
    return PARE_OK;
}

void reader_close(struct question_reader *reader) {
    lines_close(&reader->lines);
    lines_close(&reader->labels);
    json_decref(reader->object);
    buffer_free(&reader->field);
}

static pare_status next_filled_line(struct line_reader *lines, struct line *line) {
    do
        TRY(lines_next(lines, line));
    while (line->content.text && text_is_blank(line->content));
    return PARE_OK;
}

static pare_status start_record(struct question_reader *reader, struct line *line) {
    TRY(next_filled_line(&reader->lines, line));
    reader->line = reader->lines.number;
    return PARE_OK;
}

static pare_status keep(struct question_reader *reader, const char **kept, struct span text) {
    char *copy;
    TRY(ARENA_ALLOC(reader->arena, copy, text.size + 1));
    *kept = memcpy(copy, text.text, text.size);
    return PARE_OK;
}

pare_status reader_next_object(struct question_reader *reader) {
    json_decref(reader->object);
    reader->object = NULL;
    struct line line;
    TRY(start_record(reader, &line));
    if (!line.content.text)
        return PARE_OK;
    json_error_t error;
    struct span text = without_byte_order_mark(line.content); /* where files were joined */
    reader->object = json_loadb(text.text, text.size, JSON_DECODE_INT_AS_REAL, &error);
    if (!reader->object && json_error_code(&error) == json_error_null_character)
        return bad_record(reader, "a string holds a NUL character, at column %d", error.column);
    if (!reader->object)
        return bad_record(reader, "not valid JSON at column %d: %s; write one object a line",
                          error.column, error.text);
    return json_is_object(reader->object) ? PARE_OK : bad_record(reader, "expected an object");
}

/* From after an opening quote to after the closing one. Line ends between them stay as they are.
 */
static pare_status read_quoted(struct question_reader *reader, struct line *line) {
    for (struct span *rest = &line->content; rest->text;) {
        const char *quote = memchr(rest->text, '"', rest->size);
        if (!quote) {
            const char *next_line = reader->lines.window.text + reader->lines.start;
            TRY(buffer_append(&reader->field,
                              span_slice(*rest, 0, (size_t)(next_line - rest->text))));
            TRY(lines_next(&reader->lines, line));
            continue;
        }
        size_t at = (size_t)(quote - rest->text);
        bool doubled = at + 1 < rest->size && quote[1] == '"';
        TRY(buffer_append(&reader->field, span_slice(*rest, 0, at + doubled)));
        *rest = span_slice(*rest, at + 1 + doubled, rest->size);
        if (!doubled)
            return !rest->size || rest->text[0] == ','
                       ? PARE_OK
                       : bad_record(reader, "a closing quote must be followed by a comma");
    }
    return bad_record(reader, "a quote is never closed");
}

static pare_status split_row(struct question_reader *reader, struct line line, const char **fields,
                             size_t most, size_t *count) {
    struct span *rest = &line.content;
    for (size_t i = 0; rest->text; i++) {
        reader->field.size = 0;
        if (span_starts_with(*rest, SPAN("\""))) {
            *rest = span_slice(*rest, 1, rest->size);
            TRY(read_quoted(reader, &line));
        }
        const char *comma = memchr(rest->text, ',', rest->size);
        size_t end = comma ? (size_t)(comma - rest->text) : rest->size;
        TRY(buffer_append(&reader->field, span_slice(*rest, 0, end)));
        if (i < most)
            TRY(keep(reader, &fields[i], buffer_span(&reader->field)));
        if (reader->field.size)
            *count = i + 1;
        *rest = comma ? span_slice(*rest, end + 1, rest->size) : (struct span){0};
    }
    return PARE_OK;
}

pare_status reader_next_row(struct question_reader *reader, const char **fields, size_t most,
                            size_t *count) {
    struct line line;
    *count = 0;
    do {
        TRY(start_record(reader, &line));
        TRY(split_row(reader, line, fields, most, count));
    } while (line.content.text && !*count);
    return PARE_OK;
}

pare_status reader_next_lines(struct question_reader *reader, const char **fields, size_t most,
                              size_t *count) {
    struct line line;
    TRY(start_record(reader, &line));
    for (*count = 0; line.content.text;) {
        TRY(keep(reader, &fields[*count], line.content));
        if (++*count == most)
            break;
        TRY(lines_next(&reader->lines, &line));
    }
    return PARE_OK;
}

pare_status labels_path(char path[static PATH_MAX], const char *questions) {
    const char *dot = strrchr(questions, '.');
    size_t stem = dot && !strchr(dot, '/') ? (size_t)(dot - questions) : PATH_MAX;
    return path_format(path, "%.*s-labels.lst", (int)stem, questions);
}

pare_status reader_next_label(struct question_reader *reader, const char **label) {
    if (!reader->labels.path) {
        char *path;
        TRY(ARENA_ALLOC(reader->arena, path, PATH_MAX));
        TRY(labels_path(path, reader->path));
        if (!path_is_file(path))
            return bad_record(reader, "no \"label\" field, and there is no %s", path);
        TRY(lines_open(&reader->labels, path));
    }
    struct line line;
    TRY(next_filled_line(&reader->labels, &line));
    if (!line.content.text)
        return bad_record(reader, "%s has no label left for this question", reader->labels.path);
    return keep(reader, label, line.content);
}

pare_status reader_finish(struct question_reader *reader) {
    struct line line = {0};
    if (reader->labels.path)
        TRY(next_filled_line(&reader->labels, &line));
    if (!line.content.text)
        return PARE_OK;
    return fail(PARE_BAD_INPUT, "%s:%zu: there are more labels than questions in %s",
                reader->labels.path, reader->labels.number, reader->path);
}

pare_status reader_text(struct question_reader *reader, const char **text, json_t *object,
                        const char *key) {
    if ((*text = json_text(json_object_get(object, key))))
        return PARE_OK;
    if (json_object_get(object, key))
        return bad_record(reader, "\"%s\" must be a string", key);
    struct name_list found = {0};
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        name_list_add(&found, json_object_iter_key(at));
    return bad_record(reader, "no \"%s\" field (found: %s); is this the right task?", key,
                      *found.text ? found.text : "none");
}
