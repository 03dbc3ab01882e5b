/* The sizes that an even shape has: the width, the depth, and each axis of each kind of block. */
#ifndef PARE_PRUNE_DIMENSIONS_H
#define PARE_PRUNE_DIMENSIONS_H

#include "pare/context.h"
#include "prune/shape.h"

struct dimension {
    struct axis axis;              /* with the largest size that any block has */
    const struct block_kind *kind; /* NULL for the first two */
    size_t index;                  /* among the kind's axes */
    bool is_channels;              /* and so goes by a divisor */
    bool is_kept;                  /* whole, by any search */
};

enum {
    WIDTH,
    DEPTH,
    MAX_DIMENSIONS = 16
};

struct dimensions {
    struct dimension items[MAX_DIMENSIONS];
    size_t count;
};

/* `keep` names some of them. */
pare_status dimensions_of(struct dimensions *dimensions, const struct model *model,
                          pare_names keep);

const struct dimension *dimension_of_axis(const struct dimensions *dimensions,
                                          const struct block *block, size_t axis);

/* By key or alias. The refusal lists the keys. */
pare_status dimension_named(const struct dimension **found, const struct dimensions *dimensions,
                            const char *name, const char *other_keys);

/* Fails for a model with parts that pare only carries, and that write to its stream. */
pare_status check_width(const struct model *model, size_t width);

/* For any but the depth. A block that is smaller already stays as it is. */
void dimension_set(const struct dimension *dimension, struct shape *shape, size_t size);

#endif
