/* The merge rules of a BPE model, and their application to a list of tokens. */
#ifndef PARE_TEXT_TOKENIZER_MERGES_H
#define PARE_TEXT_TOKENIZER_MERGES_H

#include "text/tokenizer/vocabulary.h"

struct merges {
    struct merge *slots; /* by the hash of the pair */
    size_t slot_mask;
    uint64_t junctions[256][4]; /* a bit for each (last byte of a left, first byte of its right) */
};

/* Fills a zeroed table. */
pare_status merges_read(struct merges *merges, const struct vocabulary *vocabulary,
                        const json_t *list);
void merges_free(struct merges *merges);

/* False if no rule joins a token that ends in `left` with one that starts in `right`. */
static inline bool merges_may_join(const struct merges *merges, char left, char right) {
    return merges->junctions[(uint8_t)left][(uint8_t)right / 64] >> ((uint8_t)right % 64) & 1;
}

/* One thread's working memory. A zeroed one is ready. */
struct merger {
    struct symbol *symbols;
    size_t symbol_capacity;
    uint64_t *queue;
    size_t queue_count, queue_capacity;
};

void merger_free(struct merger *merger);

/* Merges the ids from `start` on in place, lowest rank and then leftmost first, in O(n log n). */
pare_status merges_apply(const struct merges *merges, struct merger *merger, struct tokens *tokens,
                         size_t start);

#endif
