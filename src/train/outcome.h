/* What a run came to: as its manifest and its metrics hold it, and as the caller gets it. */
#ifndef PARE_TRAIN_OUTCOME_H
#define PARE_TRAIN_OUTCOME_H

#include "base/json.h"
#include "pare/train.h"

/* `summary` has the manifest's keys. *result is one allocation, for mem_free. */
pare_status outcome_make(pare_training **result, const json_t *summary, const json_t *history);

/* Reads the records of a published output. The caller owns *history, on failure too. */
pare_status outcome_read_history(json_t **history, const char *output);

/* Writes them into an output. */
pare_status outcome_write_history(const char *output, const json_t *history);

#endif
