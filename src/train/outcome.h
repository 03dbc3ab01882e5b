/* What a run came to, as its manifest and its metrics hold it. */
#ifndef PARE_TRAIN_OUTCOME_H
#define PARE_TRAIN_OUTCOME_H

#include "base/json.h"

struct outcome {
    json_t *summary, *history; /* the first has the manifest's keys */
    size_t resumed_from, memory_bytes;
    uint64_t tokens, sent_bytes; /* of the steps that this call made */
    double seconds;              /* that those took */
    double expected_seconds;
};

void outcome_free(struct outcome *outcome);

/* Both give 0 for a key that is absent. */
static inline double number_at(const json_t *object, const char *key) {
    return json_number_value(json_field(object, key));
}

static inline size_t count_at(const json_t *object, const char *key) {
    return (size_t)json_integer_value(json_field(object, key));
}

/* Reads the records of a published output. The caller owns *history, on failure too. */
pare_status outcome_read_history(json_t **history, const char *output);

/* Writes them into an output. */
pare_status outcome_write_history(const char *output, const json_t *history);

#endif
