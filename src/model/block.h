/* A residual block. Each has a kind, and sizes of its own. */
#ifndef PARE_MODEL_BLOCK_H
#define PARE_MODEL_BLOCK_H

#include "model/linear.h"

/* Some sequences' tokens on their way through a block. */
struct pass {
    struct backend *backend;
    struct observer *observer; /* may be NULL */
    float *residual;           /* [tokens, width] */
    size_t tokens;
    const uint32_t *positions; /* host, [tokens] */
    const struct segment *segments;
    size_t segment_count;
    float *scratch;
    /* When decoding: the block's memory of earlier tokens, and the slot of each token in it.
     * Otherwise `cache` is NULL, and segments find their keys among the pass's own tokens. */
    float *cache;
    size_t cache_slots;
    const uint32_t *slots; /* host, [tokens] */
};

/* A kind's own struct starts with this one, and holds the arrays that it points to. */
struct block {
    const struct block_kind *kind;
    const char *name;
    size_t width;  /* of the residual stream */
    float epsilon; /* of its norms */
    struct linear *linears;
    size_t linear_count;
    struct vector *vectors;
    size_t vector_count;
    size_t cache_floats; /* that it remembers of each token */
};

struct block_kind {
    size_t (*scratch_floats)(const struct block *, size_t tokens);
    /* Adds the block's output to the residual stream. */
    pare_status (*forward)(const struct block *, const struct pass *);
    /* Gives a sequence the memory of another's first `count` tokens. `to` and `from` are their
     * first slots in pass->cache. NULL for a kind that remembers nothing. */
    pare_status (*fork)(const struct block *, const struct pass *, size_t to, size_t from,
                        size_t count);
};

/* On failure, the block is still to be unloaded. */
pare_status block_load(struct block *block, struct backend *backend);
void block_unload(struct block *block, struct backend *backend);

size_t block_weight_count(const struct block *block);
size_t block_bytes(const struct block *block);

/* Takes `count` floats from a pass's scratch. */
static inline float *take_floats(float **scratch, size_t count) {
    *scratch += count;
    return *scratch - count;
}

#endif
