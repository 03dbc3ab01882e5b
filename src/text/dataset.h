/* The records of a data file, one at a time. */
#ifndef PARE_TEXT_DATASET_H
#define PARE_TEXT_DATASET_H

#include <stddef.h>

#include "base/error.h"

/* What a record of a plain text file is. A JSONL record is always one line's `text` field. */
enum text_split {
    SPLIT_NOWHERE,        /* the whole file */
    SPLIT_AT_BLANK_LINES, /* a run of lines that are not blank, ended early after 1 MiB */
};

struct record {
    const char *text; /* valid UTF-8, until the next call; NULL after the last record */
    size_t size;
};

struct dataset;

/* Text loses its byte order mark, and CRLF and CR become LF. `path` may name a pipe. */
pare_status dataset_open(struct dataset **dataset, const char *path, enum text_split split);
pare_status dataset_next(struct dataset *dataset, struct record *record);
void dataset_close(struct dataset *dataset);

bool dataset_is_plain_text(const struct dataset *dataset);

#endif
