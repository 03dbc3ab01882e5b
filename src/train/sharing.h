/* Data parallelism: each rank learns from rows of its own, and all make one update. A block's
 * gradients travel while the block before it runs. */
#ifndef PARE_TRAIN_SHARING_H
#define PARE_TRAIN_SHARING_H

#include "train/keeper.h"
#include "train/parameters.h"

struct sharing {
    struct keeper keeper;
    const struct parameters *parameters;
    bool ends_step;   /* the pass at hand is its last; gradients that stay whole travel only then */
    size_t under_way; /* the block whose gradients do; SIZE_MAX for none */
};

struct sharing sharing_for(const struct parameters *parameters);

/* NULL for one rank. */
struct keeper *sharing_keeper(struct sharing *sharing);

/* Sharded weights are whole for one parameter at a time. The leader fetches those that it needs and
 * then dismisses the other ranks, which serve it until then. */
pare_status sharing_fetch(const struct parameters *parameters, const struct parameter *parameter);
pare_status sharing_dismiss(const struct parameters *parameters);
pare_status sharing_serve(const struct parameters *parameters);

#endif
