/* The sizes that a search may give one axis, and the KL that each adds. A few are measured. Those
 * between follow the losses that the survey foresees, which have the right form but not the scale.
 */
#ifndef PARE_PRUNE_LADDER_H
#define PARE_PRUNE_LADDER_H

#include "pare/prune.h"
#include "prune/dimensions.h"

struct rung {
    size_t size;
    double foreseen, kl;
    bool is_measured;
};

struct ladder {
    struct rung *rungs; /* from the whole size down */
    size_t count;
};

#define MOST_RUNGS ((size_t)256)

/* `size` is the dimension's, or one block's. It has about `most_rungs` cuts at most. */
pare_status ladder_open(struct ladder *ladder, struct arena *arena,
                        const pare_prune_options *options, const struct dimension *dimension,
                        size_t size, size_t most_rungs);

/* Marks so many rungs to be measured, evenly spaced, and the lowest among them. */
void ladder_pick(const struct ladder *ladder, size_t count);

void ladder_interpolate(const struct ladder *ladder);

static inline size_t ladder_least(const struct ladder *ladder) {
    return ladder->rungs[ladder->count - 1].size;
}

#endif
