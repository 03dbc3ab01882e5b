/* Takes a checked plan through its tasks on this machine, one at a time. */
#ifndef PARE_PIPELINE_RUNNER_H
#define PARE_PIPELINE_RUNNER_H

#include "pipeline/plan.h"
#include "store/lock.h"

/* Fills each task's stage. A task's failure is no failure of this call. */
pare_status run_locally(struct plan *plan, bool *interrupted);

/* The steps of that, which a run on Slurm shares. */
pare_status stages_open(struct plan *plan);
pare_status folder_claim(struct lock *lock, struct plan *plan);
pare_status task_take_turn(struct plan *plan, struct task *task);

/* Gives the task its state and a reason, if the fate of those before it decides that. */
pare_status task_follow_edges(struct plan *plan, struct task *task);

#endif
