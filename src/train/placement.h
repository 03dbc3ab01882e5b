/* Where the parameters lie in memory, and which of their values each rank owns. */
#ifndef PARE_TRAIN_PLACEMENT_H
#define PARE_TRAIN_PLACEMENT_H

#include "train/parameters.h"

/* Weights and the embedding can. Every rank has all of the rest. */
bool parameter_can_be_cut(const struct parameter *parameter);

/* The slice that `rank` of `ranks` owns, without its pointers. Cuts fall between blocks of moments,
 * and so between those of NVFP4. */
struct slice slice_of(const struct parameter *parameter, size_t rank, size_t ranks);

/* Gives each parameter its slice, and says whether it is sharded or transient. */
void place_slices(struct parameters *parameters);

/* In floats, but for the last two. */
struct pools {
    size_t values, gradients;
    size_t block_scales, codes;
};

/* Measures the pools. Once `parameters` has them, this also points each parameter into them. */
struct pools place_in_pools(const struct parameters *parameters);

#endif
