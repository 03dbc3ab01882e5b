/* The survey of inner channels: those of a block, or of one of its parts at a time. */
#ifndef PARE_PRUNE_INSIDES_H
#define PARE_PRUNE_INSIDES_H

#include "prune/magnitudes.h"
#include "prune/observation.h"

struct inside {
    const struct observation *observation;
    struct room *room;
    const struct block *block; /* or part */
    struct magnitudes magnitudes;
    /* Only for a refit: */
    struct regression inputs;
    float *weights; /* host, for each token */
};

pare_status inside_open(struct inside *inside, const struct observation *o, struct room *room,
                        const struct block *block);
pare_status inside_add(struct inside *inside, const struct passage *passage);

/* For a block without parts: its scores, its rankings and its Gram matrix. */
pare_status inside_conclude(struct inside *inside);

/* The same for a block with parts, from the course's stream, which stays as it is. */
pare_status observe_parts(struct observation *o);

#endif
