/* Puzzle's library at one width: the variants of each block, their costs, and the KL that each adds
 * when it alone replaces its block. */
#ifndef PARE_PRUNE_LIBRARY_H
#define PARE_PRUNE_LIBRARY_H

#include "prune/ladder.h"
#include "prune/search.h"

/* A block's variants are the rungs of its axes in every combination, and last, no block at all. */
struct variants {
    struct ladder ladders[MAX_AXES];
    size_t count;
    struct cut *cuts;
    struct costs *costs;
    double *rises;
};

struct library {
    struct shape base; /* with every block, at this width */
    double base_kl;
    struct costs ends;
    struct variants *blocks;
    size_t most_drops;
};

/* All but the scores. */
pare_status library_open(struct library *library, const struct search_task *task, size_t width);

pare_status library_score(struct library *library, const struct search_task *task);

json_t *library_describe(const struct library *library);

#endif
