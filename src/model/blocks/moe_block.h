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
pare_status moe_keep_parts(struct block *copy, size_t routed, struct arena *arena);

static inline size_t widened(const struct mlp_shape *shape) {
    return mlp_readers(shape) * shape->inner;
}

/* A pass, with its tokens dealt out. */
struct dealt {
    const struct block *block;
    struct pass pass; /* its scratch and its `kept` move on as they are used */
    struct routing routing;
    float *normed, *logits;
    float *gradient, *normed_gradient;
};

/* Some experts, with where each one's pairs start, and then where the last one's end. */
struct crew {
    struct block *const *experts;
    const size_t *starts;
    size_t count;
};

pare_status crew_forward(struct dealt *d, struct crew crew);
pare_status crew_backward(struct dealt *d, struct crew crew);

/* The same for the routed experts, where several ranks hold them. */
pare_status dispatch_forward(struct dealt *d);
pare_status dispatch_backward(struct dealt *d);

#endif
