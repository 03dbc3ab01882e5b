#include <stdio.h>

#include "base/json.h"
#include "text/dataset/format.h"

/* Integers are read as reals, so that a 64-bit hash in some other field is no error. */
static json_t *parse_strictly(struct span line, json_error_t *error) {
    return json_loadb(line.text, line.size,
                      JSON_ALLOW_NUL | JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, error);
}

/* Python writes NaN and Infinity, which JSON lacks. They become zeros of the same width. */
static void zero_non_finite(struct buffer *line) {
    bool quoted = false;
    for (size_t at = 0; at < line->size; at++) {
        struct span rest = span_slice(buffer_span(line), at, line->size);
        if (rest.text[0] == '"')
            quoted = !quoted;
        else if (quoted)
            at += rest.text[0] == '\\';
        else if (span_starts_with(rest, SPAN("NaN")))
            memcpy(line->text + at, "0.0", 3);
        else if (span_starts_with(rest, SPAN("Infinity")))
            memcpy(line->text + at, "0.000000", 8);
    }
}

static json_t *parse(struct span line, json_error_t *error) {
    json_t *value = parse_strictly(line, error);
    struct buffer copy = {0};
    if (!value && buffer_append(&copy, line) == PARE_OK) {
        zero_non_finite(&copy);
        value = parse_strictly(buffer_span(&copy), error);
    }
    buffer_free(&copy);
    return value;
}

bool jsonl_is_record(struct span line) {
    json_t *value = parse(line, NULL);
    bool is_record = json_object_get(value, "text") != NULL;
    json_decref(value);
    return is_record;
}

static pare_status fail_to_parse(struct span line, const json_error_t *error) {
    if (json_error_code(error) == json_error_out_of_memory)
        return fail(PARE_NO_MEMORY, "out of memory while reading JSON");
    struct span content = text_skip_blanks(line);
    if (span_starts_with(content, SPAN("{")) && text_is_blank(span_slice(content, 1, content.size)))
        return fail(PARE_BAD_INPUT,
                    "an object spans several lines; write one a line, as with jq -c");
    return fail(PARE_BAD_INPUT, "not valid JSON at column %d: %s", error->column, error->text);
}

static pare_status fail_without_text(json_t *object) {
    char keys[200] = "none";
    size_t used = 0;
    for (void *at = json_object_iter(object); at && used < sizeof keys;
         at = json_object_iter_next(object, at))
        used += (size_t)snprintf(keys + used, sizeof keys - used, "%s%.60s", used ? ", " : "",
                                 json_object_iter_key(at));
    return fail(PARE_BAD_INPUT, "no \"text\" field (found: %s); put the text in one", keys);
}

static pare_status take_text(struct buffer *record, json_t *value) {
    if (!json_is_object(value))
        return fail(PARE_BAD_INPUT, "expected an object such as {\"text\": \"...\"}");
    const json_t *text = json_object_get(value, "text");
    if (!text)
        return fail_without_text(value);
    if (!json_is_string(text))
        return fail(PARE_BAD_INPUT, "\"text\" must be a string%s",
                    json_is_null(text) ? ", not null" : "");
    return buffer_append(record, (struct span){json_string_value(text), json_string_length(text)});
}

static pare_status next_record(struct dataset *dataset, bool *found) {
    struct line line;
    do {
        TRY(lines_next(&dataset->lines, &line));
        if (!line.content.text)
            return PARE_OK;
        line.content = without_byte_order_mark(line.content); /* where files were joined */
    } while (text_is_blank(line.content));
    json_error_t error;
    json_t *value = parse(line.content, &error);
    pare_status status =
        value ? take_text(&dataset->record, value) : fail_to_parse(line.content, &error);
    json_decref(value);
    *found = true;
    return error_within(status, "%s:%zu", dataset->path, dataset->lines.number);
}

const struct data_format jsonl_format = {.next = next_record};
