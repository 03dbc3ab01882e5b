#include "text/dataset.h"

#include "base/file.h"
#include "text/dataset/format.h"

static pare_status open_file(struct dataset *dataset, const char *path) {
    TRY(path_format(dataset->path, "%s", path));
    TRY(lines_open(&dataset->lines, dataset->path));
    return format_detect(&dataset->format, &dataset->lines);
}

pare_status dataset_open(struct dataset **dataset, const char *path, enum text_split split) {
    TRY(ALLOC(*dataset, 1));
    (*dataset)->split = split;
    (*dataset)->lines.fd = -1;
    pare_status status = open_file(*dataset, path);
    if (status != PARE_OK) {
        dataset_close(*dataset);
        *dataset = NULL;
    }
    return status;
}

pare_status dataset_next(struct dataset *dataset, struct record *record) {
    *record = (struct record){0};
    dataset->record.size = 0;
    json_decref(dataset->fields);
    dataset->fields = NULL;
    TRY(dataset->format->next(dataset));
    const json_t *text = json_object_get(dataset->fields, "text");
    if (dataset->fields)
        *record =
            (struct record){json_string_value(text), json_string_length(text), dataset->fields};
    else if (dataset->record.size)
        *record = (struct record){dataset->record.text, dataset->record.size, NULL};
    return PARE_OK;
}

void dataset_close(struct dataset *dataset) {
    if (!dataset)
        return;
    lines_close(&dataset->lines);
    buffer_free(&dataset->record);
    json_decref(dataset->fields);
    mem_free(dataset);
}

pare_status dataset_locate(const struct dataset *dataset, pare_status status) {
    return error_within(status, "%s:%zu", dataset->path, dataset->line);
}

bool dataset_is_plain_text(const struct dataset *dataset) {
    return dataset->format == &plain_text_format;
}
