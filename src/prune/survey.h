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
    float *scores[MAX_JUNCTIONS]; /* Minitron's, for each channel of each group's input */
    float distance;               /* Minitron's score of the layer, in its last block; else 0 */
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

/* The lower triangle of the Gram matrix of a group's inputs. `block` may be the head's index. */
pare_status survey_gram(float **square, const struct study *study, struct room *room, size_t block,
                        size_t junction);

/* Of the Gram matrices. */
uint64_t survey_bytes(const struct model *model);

#endif
