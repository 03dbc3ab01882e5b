/* One pass of the calibration rows through the source, which ranks every axis twice: by Minitron's
 * scores, and for a refit by second-order statistics. Gram matrices stay on disk. */
#ifndef PARE_PRUNE_SURVEY_H
#define PARE_PRUNE_SURVEY_H

#include "prune/ranking.h"
#include "prune/study.h"

/* Of all the rows, that a survey holds at once. */
#define SURVEY_STREAMS 2

/* Of one block, or of the head. In host memory. */
struct findings {
    float *stream_scores, *scores; /* Minitron's, of the normed stream and of the inner channels */
    float *part_scores;
    float distance;       /* Minitron's score of the layer, in its last block; else 0 */
    float *shares;        /* each channel's mean share of the incoming stream's squared norm */
    float *stream_losses; /* what the loss of each channel of the stream would cost here */
    struct ranking axes[2][MAX_AXES]; /* plain, and solved */
};

struct survey {
    char folder[PATH_MAX];
    struct findings *blocks; /* and then the head */
    float *stream_scores, *layer_scores;
    struct ranking stream[2]; /* plain, and solved */
};

/* Sets study->survey. Takes from the cache what is there. */
pare_status survey_run(struct study *study);

/* By Minitron's scores. */
pare_status rank_plainly(struct ranking *ranking, const struct block *block, size_t axis,
                         const struct findings *findings, struct arena *arena);

#endif
