/* From a user's data options to rows of tokens. The rows of a file depend on its contents, the
 * tokenizer and the row length alone: never on a seed or a batch size. */
#ifndef PARE_TRAIN_DATA_H
#define PARE_TRAIN_DATA_H

#include "model/model.h"
#include "pare/data.h"
#include "text/corpus.h"
#include "text/tokenizer.h"

#define DEFAULT_WRITTEN_ROWS ((size_t)200)

struct unwritten {
    size_t rows, held_out_rows;
};

struct data_request {
    pare_data_options options; /* with its seq_length filled in */
    const struct model *model; /* whose special tokens and chat template apply */
    struct tokenizer *tokenizer;
    struct model *teacher; /* may be NULL if it is to write nothing */
    size_t default_rows;   /* that it writes when there is no file, and no amount was named */
    const char *folder;    /* keeps what it has written so far, for a run that resumes */
    uint64_t seed;         /* of its writing */
    const pare_reporter *reporter;
    struct unwritten *unwritten; /* if not NULL, it only counts what it would write */
};

/* Says what was used, cut and dropped. Fails if nothing is left to learn. Every row has a target.
 * `corpora` is to be closed on failure too. */
pare_status training_data(struct corpora *corpora, const struct data_request *request);

#endif
