/* Grading by the user's command. docs/rewards.md gives the protocol. */
#ifndef PARE_RL_REWARD_PROGRAM_H
#define PARE_RL_REWARD_PROGRAM_H

#include "rl/reward.h"

pare_status reward_program_grade(double *values, size_t *timeouts, const struct reward *reward,
                                 const struct attempt *attempts, size_t count);

#endif
