#include "text/dataset/data_file.h"

#include "base/file.h"

pare_status data_file_open(struct data_file *file, const char *path) {
    TRY(path_format(file->path, "%s", path));
    TRY(lines_open(&file->lines, file->path));
    return format_detect(&file->format, &file->lines);
}

void data_file_close(struct data_file *file) {
    if (file->state)
        file->format->close(file->state);
    mem_free(file->state);
    lines_close(&file->lines);
    buffer_free(&file->record);
    json_decref(file->fields);
    tokens_free(&file->tokens);
    *file = (struct data_file){file->split, .filter = file->filter};
}

pare_status data_file_next(struct data_file *file) {
    json_decref(file->fields);
    file->fields = NULL;
    file->record.size = file->tokens.count = 0;
    file->has_tokens = false;
    if (file->format->open && !file->state)
        TRY(file->format->open(file));
    return file->format->next(file);
}

pare_status data_file_locate(const struct data_file *file, pare_status status) {
    if (file->format->unit)
        return error_within(status, "%s, %s %zu", file->path, file->format->unit, file->line);
    return error_within(status, "%s:%zu", file->path, file->line);
}
