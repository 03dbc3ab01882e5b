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
    struct selection inner; /* of the inner channels */

    struct block *block;              /* its tensors have shapes, and no values */
    struct selection *rows, *columns; /* of each linear; a bias follows the rows */
    size_t *origins;                  /* of each linear, among the original's */
    struct selection *entries;        /* of each vector; the rows of one that reads the stream */
};

pare_status block_narrow(struct narrowing *narrowing, const struct block *block);

/* Of an axis in the whole block, such as all heads. */
size_t axis_units(const struct block *block, size_t axis);

/* What its key says. */
size_t axis_stated(const struct block *block, size_t axis);

/* The inner channels that make up one unit, and the first of the axis. */
size_t axis_span(const struct block *block, size_t axis);
size_t axis_start(const struct block *block, size_t axis);

size_t block_inner(const struct block *block);

/* The axes that nest. */
static inline size_t nested_axes(const struct block *block) {
    return block->axis_count - block->axes[block->axis_count - 1].is_apart;
}

/* Replaces each place with the `span` places of its own. */
pare_status selection_expand(struct selection *selection, size_t span, struct arena *arena);

/* The units of `old_span` channels that a selection of channels comes from, which keeps `span` of
 * each. */
pare_status selection_units(struct selection *units, struct selection channels, size_t span,
                            size_t old_span, struct arena *arena);

uint64_t block_parameters(const struct block *block);

#endif
