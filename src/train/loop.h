/* The steps of a run, with its evaluations and its saving. */
#ifndef PARE_TRAIN_LOOP_H
#define PARE_TRAIN_LOOP_H

#include "train/lessons.h"
#include "train/metrics.h"
#include "train/state.h"

/* It starts zeroed but for the first five. */
struct loop {
    const struct job *job;
    const struct course *course;
    struct lessons *lessons;
    struct parameters *parameters; /* loaded, as is the teacher */
    const char *folder;

    struct progress progress;
    size_t resumed_from;
    uint64_t tokens, sent_bytes; /* of the steps made here */
    double seconds;              /* that those took */

    struct optimizer optimizer;
    struct metrics *metrics;
    struct progress saved; /* without a history */
    double saved_at, best_value;
    bool broke_down; /* and left the values in any state */
    bool can_save;   /* the lessons set it if a step failed before it changed any */
    uint32_t *order; /* of the rows in one epoch */
    size_t order_epoch;
};

/* Goes on from the saved state to the last step, and leaves the parameters at the values to keep.
 * It frees all but `progress`. */
pare_status loop_run(struct loop *loop);

/* Steps take their rows from one stream of epochs, at the places from step * batch_rows up to this
 * one. The last step of a run by epochs may be short. */
size_t loop_end_place(const struct loop *loop, size_t step);
size_t loop_row_at(struct loop *loop, size_t place);

/* Whether the step at hand is one of those that are worth a note. */
bool loop_is_noted(const struct loop *loop);

#endif
