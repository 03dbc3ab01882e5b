/* The records that a data name stands for, one at a time. */
#ifndef PARE_TEXT_DATASET_H
#define PARE_TEXT_DATASET_H

#include "store/data_query.h"
#include "text/dataset/data_file.h"

/* It lasts until the next call. After the last, all of it is NULL. */
struct record {
    const char *text; /* valid UTF-8; NULL for an object that holds only a chat */
    size_t size;
    const json_t *fields;        /* NULL in plain text */
    const struct tokens *tokens; /* in place of both, from Megatron's files */
};

struct dataset;

/* Text loses its byte order mark, and CRLF and CR become LF. A file may be a pipe. */
pare_status dataset_open(struct dataset **dataset, const struct data_query *query,
                         enum text_split split);
/* The same, but a record's `fields` are all that its file has, and need hold no text and no chat.
 */
pare_status dataset_open_whole(struct dataset **dataset, const struct data_query *query);
void dataset_close(struct dataset *dataset);

/* There are several only in a blend. */
struct data_name dataset_parts(const struct dataset *dataset);

/* Goes through a part's files in order. */
pare_status dataset_next(struct dataset *dataset, size_t part, struct record *record);

/* Lets the part end with the file that it is in. */
void dataset_finish_file(struct dataset *dataset, size_t part);

/* As error_within, with the file and line of the latest record. */
pare_status dataset_locate(const struct dataset *dataset, pare_status status);

/* Whether all of it is one file of plain text. */
bool dataset_is_one_text(const struct dataset *dataset);

#endif
