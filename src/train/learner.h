/* Runs a micro-batch through a loaded model to its loss, and back to the gradients. */
#ifndef PARE_TRAIN_LEARNER_H
#define PARE_TRAIN_LEARNER_H

#include "train/head_loss.h"

enum memory_plan {
    MEASURE_ONLY, /* there is no backward pass */
    KEEP_ALL,     /* every block keeps what its backward pass needs */
    KEEP_INPUTS,  /* a block runs again just before its backward pass */
};

struct learner_plan {
    const struct model *model;
    struct objective objective; /* its teacher is loaded too */
    size_t most_tokens;
    enum memory_plan memory;
    struct observer *observer; /* of the model's forward passes; may be NULL */
    double balance_weight;
};

/* Zeroed, it may be closed. */
struct learner {
    struct learner_plan plan;
    struct head_loss head;
    uint32_t *positions;
    struct segment *segments;
    float *streams; /* each block's input, then the last one's output */
    float *kept, *scratch, *gradient, *teacher_stream;
};

size_t learner_bytes(const struct learner_plan *plan);
pare_status learner_open(struct learner *learner, const struct learner_plan *plan);
void learner_close(struct learner *learner);

/* Adds the losses of the targets to `sums`. */
pare_status learner_measure(struct learner *learner, const struct sequences *sequences,
                            struct loss_sums *sums);

/* Also adds to the gradients. `step_targets` is the count over all micro-batches of the step, so
 * that their split does not matter. */
pare_status learner_learn(struct learner *learner, const struct sequences *sequences,
                          size_t step_targets, struct loss_sums *sums);

#endif
