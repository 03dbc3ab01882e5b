/* Runs a micro-batch through a loaded model to its loss, and back to the gradients. */
#ifndef PARE_TRAIN_LEARNER_H
#define PARE_TRAIN_LEARNER_H

#include "train/head_loss.h"
#include "train/keeper.h"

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
    struct keeper *keeper, *teacher_keeper; /* NULL for a model that is simply loaded */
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

/* Adds the losses of the targets to `sums`. There may be no sequence: a rank without rows must
 * still take its part in the pass. And so it does after a loss that is not finite. */
pare_status learner_measure(struct learner *learner, const struct sequences *sequences,
                            struct loss_sums *sums);

/* Also adds to the gradients. `step_targets` is the count over all micro-batches of the step, so
 * that their split does not matter. */
pare_status learner_learn(struct learner *learner, const struct sequences *sequences,
                          size_t step_targets, struct loss_sums *sums);

/* Sequences that may branch from a common beginning, which then runs once. That takes a model
 * whose blocks carry no state from token to token. */
struct branches {
    const struct sequences *sequences;
    const size_t *trunks; /* for each sequence: the earlier one that it continues, or else itself */
};

bool learner_can_branch(const struct model *model);

/* Shows the critic the targets in their order. If it `learns`, adds to the gradients. */
pare_status learner_criticize(struct learner *learner, struct branches branches,
                              struct critic *critic, bool learns);

#endif
