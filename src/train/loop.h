/* The steps of a run, with its evaluations and its saving. */
#ifndef PARE_TRAIN_LOOP_H
#define PARE_TRAIN_LOOP_H

#include "train/job.h"
#include "train/metrics.h"
#include "train/state.h"

/* It starts zeroed but for the first five. */
struct loop {
    const struct job *job;
    const struct course *course;
    const struct corpora *corpora;
    const struct parameters *parameters; /* loaded, as is the teacher */
    const char *folder;

    struct progress progress;
    size_t resumed_from;
    uint64_t tokens; /* of the steps made here */
    double seconds;  /* that those took */

    struct optimizer optimizer;
    struct learner learner;
    struct metrics *metrics;
    struct progress saved; /* without a history */
    double saved_at, best_value;
    bool broke_down; /* and left the values in any state */
    uint32_t *order; /* of the rows in one epoch */
    size_t order_epoch;
    struct sequences batch;
};

/* Goes on from the saved state to the last step, and leaves the parameters at the values to keep.
 * It frees all but `progress`. */
pare_status loop_run(struct loop *loop);

/* Over the held-out rows. */
pare_status measure_held_out(struct loss_sums *sums, struct learner *learner,
                             const struct loop *loop);

#endif
