/* GRPO as lessons for the trainer: each step samples, grades and updates. */
#ifndef PARE_RL_GRPO_H
#define PARE_RL_GRPO_H

#include "rl/grpo_job.h"

/* *result is as for grpo_describe. */
pare_status grpo(pare_reinforcement **result, const struct grpo_job *job);

#endif
