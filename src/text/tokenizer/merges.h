/* The merge rules of a BPE model, and their application to a list of tokens. */
#ifndef PARE_TEXT_TOKENIZER_MERGES_H
#define PARE_TEXT_TOKENIZER_MERGES_H

#include "text/tokenizer/vocabulary.h"

enum {
    JUNCTION_BITS = 1 << 18
};

struct merges {
    struct merge *slots; /* by the hash of the pair */
    size_t slot_mask;
    /* A bit for each rule, by the last character of its left and the first of its right. */
    uint64_t junctions[JUNCTION_BITS / 64];
};

/* A rule is spelled "left right" or ["left", "right"]. */
pare_status merges_read_pair(struct span *left, struct span *right, const json_t *rule);

/* Fills a zeroed table. */
pare_status merges_read(struct merges *merges, const struct vocabulary *vocabulary,
                        const json_t *list);
void merges_free(struct merges *merges);

static inline size_t junction_bit(int32_t left, int32_t right) {
    return ((size_t)left * 509 + (size_t)right) % JUNCTION_BITS;
}

/* If false, no rule joins a token that ends in the character `left` to one that starts in `right`.
 */
static inline bool merges_may_join(const struct merges *merges, int32_t left, int32_t right) {
    size_t bit = junction_bit(left, right);
    return merges->junctions[bit / 64] >> bit % 64 & 1;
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
