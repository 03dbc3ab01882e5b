/* The records of a data file, as tokens. */
#ifndef PARE_TEXT_RECORDS_H
#define PARE_TEXT_RECORDS_H

#include "text/dataset.h"
#include "text/tokenizer.h"

/* Set the first fields, and zero the rest. */
struct record_reader {
    struct tokenizer *tokenizer;
    const char *folder; /* the model's, whose chat template is read at the first chat */
    bool wants_targets; /* of chats */
    struct dataset *dataset;
    struct record record; /* the latest */
    struct tokens tokens;
};

pare_status records_open(struct record_reader *reader, const char *path, enum text_split split);
void records_close(struct record_reader *reader); /* after a failed open too */

/* Reads a record, without tokenizing it. */
pare_status records_next(struct record_reader *reader, bool *found);

/* Makes `tokens` those of the latest record. `special` is as for tokenizer_encode. */
pare_status records_encode(struct record_reader *reader, bool special);

#endif
