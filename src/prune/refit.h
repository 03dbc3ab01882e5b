/* Fits a solved shape to the source, block after block. Each block sees the stream that the fitted
 * blocks before it give, and aims at the source's stream where the next block will read it. It so
 * makes up for earlier errors, and takes over from the dropped blocks that follow it. */
#ifndef PARE_PRUNE_REFIT_H
#define PARE_PRUNE_REFIT_H

#include "prune/carving.h"
#include "prune/course.h"

/* Of all the rows, that a refit holds at once. */
#define REFIT_STREAMS 4

/* Gives the shape its parcels, which lie in the workplace. Those that are there already stay. */
pare_status refit_shape(struct shape *shape, struct study *study, bool tunes);

struct tuning_task {
    struct study *study;
    struct carving *carving;
    const struct course *course;
    struct activations *inputs;
    const struct activations *targets;
    size_t last_block; /* of the source; the targets are its output */
    size_t passes;
};

/* Moves all of a carving's weights and norms by gradient. */
pare_status tune_carving(const struct tuning_task *task);

#endif
