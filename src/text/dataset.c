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
    bool found = false;
    TRY(dataset->format->next(dataset, &found));
    if (found)
        *record = (struct record){buffer_span(&dataset->record).text, dataset->record.size};
    return PARE_OK;
}

void dataset_close(struct dataset *dataset) {
    if (!dataset)
        return;
    lines_close(&dataset->lines);
    buffer_free(&dataset->record);
    mem_free(dataset);
}

bool dataset_is_plain_text(const struct dataset *dataset) {
    return dataset->format == &plain_text_format;
}
