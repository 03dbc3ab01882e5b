/* What a run learns from, and how it is scored: rows of text, or rewards. The trainer and its loop
 * do the rest for both. */
#ifndef PARE_TRAIN_LESSONS_H
#define PARE_TRAIN_LESSONS_H

#include "train/job.h"

struct loop;
struct trainer;

/* A kind's own struct starts with this one. Records are those of metrics.h, and the caller's. */
struct lessons {
    const struct job *job;
    const char *command, *method;
    const char *score_key; /* that only the records of held-out scores have */
    const char *savings;   /* the options that lower its need of memory */

    /* Adds to what job_identity gave. May be NULL. */
    pare_status (*identify)(struct lessons *, json_t *identity);
    /* Reads the data, fills in the course, and gives what the two came to. The course comes with
     * the learner's models and keepers. Before it takes long, it calls trainer_check_room. */
    pare_status (*plan)(struct lessons *, struct course *, json_t **identity, struct trainer *);
    /* Around the steps, with the parameters loaded. `end` follows a failed `begin` too. */
    pare_status (*begin)(struct lessons *, const struct loop *);
    void (*end)(struct lessons *);
    /* Updates the parameters. The record has the step's `loss` and `tokens`. Stopped half way, it
     * has changed nothing that is saved. */
    pare_status (*step)(struct lessons *, struct loop *, json_t **record);
    /* Scores the model on what is held out. `start` is the record of step 0, or NULL. */
    pare_status (*score)(struct lessons *, size_t step, const json_t *start, json_t **record);
    /* The lowest is the best. */
    double (*badness)(const struct lessons *, const json_t *scores);
    /* The held-out scores of the loaded model that the adapters were merged into. */
    pare_status (*score_merged)(struct lessons *, struct model *merged, json_t **scores);
};

#endif
