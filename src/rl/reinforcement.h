/* GRPO's lessons: what their steps and their scores share. */
#ifndef PARE_RL_REINFORCEMENT_H
#define PARE_RL_REINFORCEMENT_H

#include "model/special_tokens.h"
#include "rl/grpo_job.h"
#include "train/lessons.h"

/* Streams of random numbers. */
enum {
    ROLLOUTS = 1,
    SCORES,
    PACKS,
};

struct reinforcement {
    struct lessons lessons;
    const struct grpo_job *job;
    struct special_tokens special;
    struct prompts prompts;
    struct batching batching;
    struct sampling_weights weights;
    struct mesh rollout_mesh;
    struct parameters mirror; /* where the trainer's own part of the model cannot sample */
    struct model *reference, *reference_part; /* NULL without a KL penalty */
    struct learner policy_learner, reference_learner;
    size_t idle_steps; /* in a row */
    bool told_of_error;
};

static inline struct reinforcement *self_of(struct lessons *lessons) {
    return (struct reinforcement *)lessons;
}

/* As struct lessons has them. */
pare_status grpo_score(struct lessons *lessons, size_t step, const json_t *start, json_t **record);
pare_status grpo_score_merged(struct lessons *lessons, struct model *merged, json_t **scores);
double grpo_badness(const struct lessons *lessons, const json_t *scores);

#endif
