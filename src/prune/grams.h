/* The survey's Gram matrices, on disk. A block has one of its normed stream, and one of the inner
 * channels of each part, or of its own. The head's index is the number of blocks, and it has only
 * the first. */
#ifndef PARE_PRUNE_GRAMS_H
#define PARE_PRUNE_GRAMS_H

#include "prune/study.h"

enum {
    STREAM_GRAM,
    INNER_GRAM, /* plus the part's index */
};

/* Both take only the lower triangle. All ranks save together, and the leader writes. */
pare_status gram_load(float **square, const struct study *study, struct room *room, size_t block,
                      size_t which);
pare_status gram_save(float *square, const struct study *study, size_t block, size_t which);

uint64_t gram_bytes(const struct model *model);

#endif
