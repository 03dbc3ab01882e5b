/* Rows of text that a teacher writes. More rows begin with the same rows as fewer. */
#ifndef PARE_MODEL_WRITTEN_ROWS_H
#define PARE_MODEL_WRITTEN_ROWS_H

#include "model/author.h"

struct written_request {
    size_t rows;
    bool held_out; /* other text than that for training, from the same seed */
    uint64_t seed;
    const char *folder; /* keeps the chapters; may be NULL */
    const pare_reporter *reporter;
};

/* Adds full rows to `corpus`. `author` is open. */
pare_status written_rows(struct corpus *corpus, struct author *author,
                         const struct written_request *request);

#endif
