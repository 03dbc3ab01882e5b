/* From a data file to the rows that training learns from, and others that it never sees. */
#ifndef PARE_TEXT_TRAINING_ROWS_H
#define PARE_TEXT_TRAINING_ROWS_H

#include "store/data_query.h"
#include "text/corpus.h"
#include "text/tokenizer.h"

struct training_plan {
    struct tokenizer *tokenizer;
    int32_t eos;   /* may be NO_TOKEN */
    size_t length; /* of a row */
    bool train_on_prompts;
    struct data_query data;     /* its name may be NULL */
    size_t rows;                /* the most that it gives */
    struct data_query held_out; /* without a name, records of `data` are set aside */
    size_t held_out_rows;
    const pare_reporter *reporter;
};

/* Adds to open corpora, and says what it used. Reads no further than it must. Fails if a file
 * gives no row. */
pare_status training_rows(const struct corpora *corpora, const struct training_plan *plan);

#endif
