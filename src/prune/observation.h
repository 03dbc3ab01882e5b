/* What the survey gathers while the rows go through one block, and what it concludes. */
#ifndef PARE_PRUNE_OBSERVATION_H
#define PARE_PRUNE_OBSERVATION_H

#include "prune/course.h"
#include "prune/regression.h"
#include "prune/survey.h"

/* It comes with the first six fields, and the room's back end. */
struct observation {
    struct study *study;
    struct course *course;
    size_t index;
    const struct block *block;
    struct findings *findings;
    const struct activations *layer_input; /* NULL unless the block ends its layer */

    struct room room;
    float *rows;    /* of the stream's width, for a row */
    float *squares; /* host, three for each token of a row */
};

/* Takes the course's stream through the block, which must be loaded. */
pare_status observe_block(struct observation *observation);

/* For a refit. The head must have its norm loaded. */
pare_status observe_head(struct observation *observation);

/* In host memory: what an error in each of the head's inputs costs, from what it does in the last
 * block's output. */
pare_status head_costs(float **costs, const struct study *study, struct room *room);

/* How much each token counts at the head's input, for a row of the source's last stream. */
pare_status head_weights(struct backend *backend, float *weights, const float *last_weights,
                         const float *stream, size_t tokens, size_t width);

#endif
