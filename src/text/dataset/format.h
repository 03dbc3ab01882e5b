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
    /* The latest record: plain text, or an object. */
    struct buffer record;
    json_t *fields;
    size_t line; /* where it begins; 0 before the first */
};

struct data_format {
    /* Fills in the dataset's `record` or `fields`. At the end, it leaves both empty. */
    pare_status (*next)(struct dataset *dataset);
};

extern const struct data_format plain_text_format, jsonl_format, json_array_format;

/* Tells the format from the file's name and opening, or says why the file cannot be read. */
pare_status format_detect(const struct data_format **format, struct line_reader *lines);

#endif
