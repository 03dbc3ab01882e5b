/* A GRPO job: what was asked for, what tells it from another, and what it came to. */
#ifndef PARE_RL_GRPO_JOB_H
#define PARE_RL_GRPO_JOB_H

#include "pare/grpo.h"
#include "rl/policy_update.h"
#include "rl/sampling_weights.h"
#include "train/job.h"
#include "train/outcome.h"

struct grpo_job {
    struct job job;
    pare_grpo_options options; /* checked, and with every name and number filled in */
    struct reward reward;
    struct rollout_precision precision;
    struct update_rule rule;
    enum packing_algorithm packing;
};

/* Adds to what job_identity gave. */
pare_status grpo_identity(json_t *identity, const struct grpo_job *job);

/* The record of metrics.h for a step. NULL if memory is short. */
json_t *grpo_record(size_t step, double rate, struct episode_sums episodes,
                    const struct update_figures *figures);

/* *result is for mem_free. Its `seconds` are left to the caller. */
pare_status grpo_describe(pare_reinforcement **result, const struct outcome *outcome);

#endif
