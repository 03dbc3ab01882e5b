/* The records of a data file, one at a time. */
#ifndef PARE_TEXT_DATASET_H
#define PARE_TEXT_DATASET_H

#include <stddef.h>

#include "base/json.h"

/* What a record of a plain text file is. A record of a JSON file is always one object. */
enum text_split {
    SPLIT_NOWHERE,        /* the whole file */
    SPLIT_AT_BLANK_LINES, /* a run of lines that are not blank, ended early after 1 MiB */
};

/* It lasts until the next call. After the last, it has neither text nor fields. */
struct record {
    const char *text; /* valid UTF-8; NULL for an object that holds only a chat */
    size_t size;
    const json_t *fields; /* NULL in plain text */
};

struct dataset;

/* Text loses its byte order mark, and CRLF and CR become LF. `path` may name a pipe. */
pare_status dataset_open(struct dataset **dataset, const char *path, enum text_split split);
pare_status dataset_next(struct dataset *dataset, struct record *record);
void dataset_close(struct dataset *dataset);

/* As error_within, with the file and line of the latest record. */
pare_status dataset_locate(const struct dataset *dataset, pare_status status);

bool dataset_is_plain_text(const struct dataset *dataset);

#endif
