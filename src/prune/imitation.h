/* Brings what one carved block makes of a stream nearer to a target. */
#ifndef PARE_PRUNE_IMITATION_H
#define PARE_PRUNE_IMITATION_H

#include "prune/carving.h"
#include "prune/course.h"

struct imitation {
    struct study *study;
    struct carving *carving;
    const struct course *course;
    struct activations *inputs;
    const struct activations *targets;
    size_t last_block; /* of the source; the targets are its output */
};

/* By least squares: its last linear, or each part's, or else the gains of a norm that follows.
 * `trial` is opened anew, as scratch. All ranks do it together. */
pare_status fit_writers(const struct imitation *task, struct activations *trial);

/* By gradient: all of its weights and norms. A block with parts stays as it is. One rank does it
 * alone. */
pare_status tune_carving(const struct imitation *task, size_t passes);

#endif
