/* A block with fewer channels, and where in the original each of its values comes from. */
#ifndef PARE_MODEL_NARROWING_H
#define PARE_MODEL_NARROWING_H

#include "base/memory.h"
#include "model/block.h"

/* What remains of one side of a tensor, in its new order. */
struct selection {
    const uint32_t *places; /* host; NULL for the first so many */
    size_t count;
};

/* It comes with the first four fields; the count of `inner` is found. */
struct narrowing {
    struct arena *arena;
    const size_t *sizes; /* for each axis */
    struct selection stream;
    struct selection inner; /* the inputs of the last linear */

    struct block *block;              /* its tensors have shapes, and no values */
    struct selection *rows, *columns; /* of each linear; a bias follows the rows */
    struct selection *entries;        /* of each vector */
};

pare_status block_narrow(struct narrowing *narrowing, const struct block *block);

/* Of an axis in the whole block, such as all heads. */
size_t axis_units(const struct block *block, size_t axis);

/* The inputs of the last linear that make up one unit. */
size_t axis_span(const struct block *block, size_t axis);

uint64_t block_parameters(const struct block *block);

#endif
