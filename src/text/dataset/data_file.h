/* One file of records. A format is one file here that defines a `struct data_format`, and a case in
 * detect.c. */
#ifndef PARE_TEXT_DATASET_DATA_FILE_H
#define PARE_TEXT_DATASET_DATA_FILE_H

#include <limits.h>

#include "text/dataset/lines.h"
#include "text/parquet/rows.h"
#include "text/tokens.h"

/* What a record of a plain text file is. */
enum text_split {
    SPLIT_NOWHERE,        /* the whole file */
    SPLIT_AT_BLANK_LINES, /* a run of lines that are not blank, ended early after 1 MiB */
};

/* Set the first two fields, and zero the rest. */
struct data_file {
    enum text_split split;
    struct field_filter filter; /* fields that it does not want may be left unread */
    char path[PATH_MAX];
    const struct data_format *format;
    struct line_reader lines;
    void *state; /* the format's, for mem_free */

    /* The latest record: plain text, an object, or tokens. */
    struct buffer record;
    json_t *fields;
    struct tokens tokens;
    bool has_tokens;
    size_t line; /* where it begins, or its number; 0 before the first */
};

struct data_format {
    /* Fills in the file's record. At the end, it leaves that empty. */
    pare_status (*next)(struct data_file *file);
    /* These may be NULL. */
    pare_status (*open)(struct data_file *file);
    void (*close)(void *state);
    const char *unit; /* what `line` counts, if not lines */
};

extern const struct data_format plain_text_format, jsonl_format, json_array_format, table_format,
    parquet_format, megatron_format;

/* Tells the format from the file's name and opening, or says why the file cannot be read. */
pare_status format_detect(const struct data_format **format, struct line_reader *lines);

/* It is to be closed on failure too. Nothing is used up before the first record is asked for. */
pare_status data_file_open(struct data_file *file, const char *path);
void data_file_close(struct data_file *file);

pare_status data_file_next(struct data_file *file);

/* As error_within, with the place of the latest record. */
pare_status data_file_locate(const struct data_file *file, pare_status status);

#endif
