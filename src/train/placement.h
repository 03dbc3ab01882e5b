/* Where the parameters lie in memory, and which of their values each rank owns. */
#ifndef PARE_TRAIN_PLACEMENT_H
#define PARE_TRAIN_PLACEMENT_H

#include "train/parameters.h"

/* Gives each parameter its slice, and says whether it is sharded, borrowed or transient. */
void place_slices(struct parameters *parameters);

/* In floats, but for the last two. */
struct pools {
    size_t values, gradients;
    size_t block_scales, codes;
};

/* Measures the pools. Once `parameters` has them, this also points each parameter into them. */
struct pools place_in_pools(const struct parameters *parameters);

#endif
