/* What the passes of a recurrent block share with the code that lays it out. */
#ifndef PARE_MODEL_BLOCKS_RECURRENT_BLOCK_H
#define PARE_MODEL_BLOCKS_RECURRENT_BLOCK_H

#include "model/blocks/recurrent.h"

enum {
    NORM,
    TAPS,
    TAP_BIAS,
    STEP_BIAS,
    LOG_RATES,
    SKIPS,
    INNER_NORM,
    VECTORS
};

struct recurrent_block {
    struct block block;
    const struct recurrent_layout *layout;
    struct recurrent_shape shape;
    size_t sizes[SIGNALS], channels[CONVOLVED_SIGNALS]; /* each one's first, in the convolution */
    size_t projected, convolved;                        /* the sums of sizes */
    struct linear linears[MOST_PROJECTIONS + 1];
    struct vector vectors[VECTORS];
};

static inline const struct recurrent_block *self_of(const struct block *block) {
    return (const struct recurrent_block *)block;
}

static inline size_t inner_size(const struct recurrent_block *self) {
    return self->sizes[SIGNAL_VALUES];
}

pare_status recurrent_narrow(struct block *copy, struct narrowing *narrowing);

#endif
