/* A teacher's likeliest next tokens, stored for each target of some sequences. A sequence is found
 * by its token ids, so batching and order are free. docs/logit-cache.md describes the format. */
#ifndef PARE_TRAIN_LOGIT_CACHE_H
#define PARE_TRAIN_LOGIT_CACHE_H

#include "backend/backend.h"
#include "pare/data.h"
#include "text/corpus.h"

struct logit_cache;

struct logit_cache_info {
    const char *teacher;
    uint64_t identity;       /* equal for caches with equal contents */
    uint64_t tokenizer_hash; /* tokenizer_vocabulary_hash */
    size_t vocabulary;       /* the teacher's, with any padding */
    size_t most_entries;     /* of one position */
    double temperature;
    uint64_t data_hash, eval_data_hash; /* fingerprint_file; 0 for no file */
    pare_data_options data; /* that it was made with; file names are for messages only */
};

pare_status logit_cache_open(struct logit_cache **opened, const char *folder);
void logit_cache_close(struct logit_cache *cache); /* accepts NULL */

const struct logit_cache_info *logit_cache_info(const struct logit_cache *cache);

/* Reads all of it, and fails on any damage. The calls below do that first if it was not done. */
pare_status logit_cache_verify(struct logit_cache *cache);

/* The rows that it was made for. `corpora` is to be closed on failure too. */
pare_status logit_cache_corpora(struct logit_cache *cache, struct corpora *corpora);

/* Counts the sequences of `corpus` that have a target which the cache lacks. */
pare_status logit_cache_count_missing(struct logit_cache *cache, const struct corpus *corpus,
                                      size_t *missing);

/* Writes a row of `sparse` for each target of `sequences`, in order. The caller gives the room,
 * with a width of `most_entries`. A row's probabilities and its tail sum to 1. */
pare_status logit_cache_read(struct logit_cache *cache, const struct sequences *sequences,
                             const struct sparse_rows *sparse);

#endif
