/* Minitron's statistic of each channel: the norm, over rows, of its mean magnitude in each row. */
#ifndef PARE_PRUNE_MAGNITUDES_H
#define PARE_PRUNE_MAGNITUDES_H

#include "prune/course.h"
#include "prune/study.h"

/* In host memory. */
struct magnitudes {
    const struct study *study;
    size_t columns;
    size_t row, counted; /* in hand, and its tokens so far */
    float *values, *sums;
    double *squared_means;
};

/* The scores are the same with a refit and without, so the tokens that it adds do not count. */
static inline bool is_counted(const struct study *study, size_t token) {
    return token < study->given_tokens &&
           !(study->rows->is_context && study->rows->is_context[token]);
}

pare_status magnitudes_open(struct magnitudes *m, const struct study *study, struct room *room,
                            size_t columns);

/* Tokens must come in their order. Each one's share, if the passage has them, scales its values. */
pare_status magnitudes_add(struct magnitudes *m, const float *values,
                           const struct passage *passage);

/* Over the rows of all ranks. */
pare_status magnitudes_finish(struct magnitudes *m, float *scores);

#endif
