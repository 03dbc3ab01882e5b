/* Fits a solved shape to the source, block after block. Each block sees the stream that the fitted
 * blocks before it give, and aims at the source's stream where the next block will read it. It so
 * makes up for earlier errors, and takes over from the dropped blocks that follow it. */
#ifndef PARE_PRUNE_REFIT_H
#define PARE_PRUNE_REFIT_H

#include "prune/shape.h"
#include "prune/study.h"

/* Of all the rows, that a refit holds at once. */
#define REFIT_STREAMS 4

/* Gives the shape its parcels, which lie in the workplace. Those that are there already stay. */
pare_status refit_shape(struct shape *shape, struct study *study, size_t tuning_passes);

#endif
