#include "text/dataset/json_row.h"

#include "base/json_text.h"
#include "text/json_fields.h"

bool json_row_is_record(struct span text) {
    json_t *value = json_row_parse(text);
    bool is_record = json_object_get(value, "text");
    json_decref(value);
    return is_record;
}

static pare_status fail_to_parse(struct span text, const json_error_t *error) {
    struct span content = text_skip_blanks(text);
    if (span_starts_with(content, SPAN("{")) && text_is_blank(span_slice(content, 1, content.size)))
        return fail(PARE_BAD_INPUT,
                    "an object spans several lines; JSONL has one a line, as jq -c writes");
    return fail(PARE_BAD_INPUT, "not valid JSON at column %d: %s", error->column, error->text);
}

pare_status json_row_take(struct data_file *file, struct span text) {
    json_error_t error;
    TRY(json_parse(&file->fields, text.text, text.size, NULL, &error));
    if (json_is_object(file->fields))
        return PARE_OK;
    if (file->fields)
        return data_file_locate(
            file, fail(PARE_BAD_INPUT, "expected an object such as {\"text\": \"...\"}"));
    file->line += error.line > 1 ? (size_t)error.line - 1 : 0;
    return data_file_locate(file, fail_to_parse(text, &error));
}
