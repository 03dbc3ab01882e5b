/* What the passes of a mixture of experts share with the code that lays it out. */
#ifndef PARE_MODEL_BLOCKS_MOE_BLOCK_H
#define PARE_MODEL_BLOCKS_MOE_BLOCK_H

#include "model/blocks/moe.h"

enum {
    NORM,
    ROUTER,
    SHARED_GATE,
    SCORE_BIAS,
    VECTORS
};

struct moe_block {
    struct block block;
    const struct moe_names *names;
    struct moe_shape shape;
    struct vector vectors[VECTORS];
};

static inline const struct moe_shape *shape_of(const struct block *block) {
    return &((const struct moe_block *)block)->shape;
}

pare_status moe_narrow(struct block *copy, struct narrowing *narrowing);

#endif
