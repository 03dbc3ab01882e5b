/* The order in which an axis gives up its units. Every size is a prefix of that order. */
#ifndef PARE_PRUNE_RANKING_H
#define PARE_PRUNE_RANKING_H

#include "fit/room.h"

/* It comes with its sizes, and room for the two lists. */
struct ranking {
    size_t runs;     /* units are ranked within each run, and all runs keep as many */
    size_t size;     /* units in a run */
    size_t span;     /* channels in a unit */
    uint32_t *order; /* [runs, size]: places within the run, the most important first */
    float *losses;   /* [size + 1]: the damage that is foreseen from keeping so many */
};

pare_status ranking_open(struct ranking *ranking, struct arena *arena, size_t runs, size_t size,
                         size_t span);

/* A unit's loss is the sum of its channels'. */
pare_status rank_by_losses(struct ranking *ranking, const float *channel_losses);

/* A unit's score is the norm of its channels'. */
pare_status rank_by_scores(struct ranking *ranking, const float *scores, struct arena *arena);

/* The inputs of a linear. Errors in its outputs have been whitened, so all cost alike. */
struct curvature {
    const float *weights; /* [outputs, channels] */
    const float *inverse; /* of the inputs' Gram matrix */
    size_t outputs;
    const float *stakes; /* host: a factor for each channel's loss, where channels go singly */
};

/* Optimal brain surgeon: again and again, removes the unit that the others can best make up for. */
pare_status rank_by_elimination(struct ranking *ranking, struct backend *backend,
                                const struct curvature *curvature);

#endif
