/* A data format is one file here that defines a `struct data_format`, and a case in detect.c. */
#ifndef PARE_TEXT_DATASET_FORMAT_H
#define PARE_TEXT_DATASET_FORMAT_H

#include <limits.h>

#include "text/dataset.h"
#include "text/dataset/lines.h"

struct dataset {
    char path[PATH_MAX];
    const struct data_format *format;
    enum text_split split;
    struct line_reader lines;
    struct buffer record;
};

struct data_format {
    /* Puts the next record into dataset->record, which it gets empty, or leaves *found false. */
    pare_status (*next)(struct dataset *dataset, bool *found);
};

extern const struct data_format plain_text_format, jsonl_format;

/* Tells the format from the file's name and opening, or says why the file cannot be read. */
pare_status format_detect(const struct data_format **format, struct line_reader *lines);

bool jsonl_is_record(struct span line);

#endif
