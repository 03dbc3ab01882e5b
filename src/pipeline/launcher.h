/* What stands before a task's command line: mpirun on this machine, and srun in a batch job. */
#ifndef PARE_PIPELINE_LAUNCHER_H
#define PARE_PIPELINE_LAUNCHER_H

#include <sys/types.h>

#include "pipeline/plan.h"

/* Rewrites `arguments` and adds to `environment`. *launches is false if the task needs neither. */
pare_status launcher_wrap(bool *launches, struct words *arguments, struct words *environment,
                          struct plan *plan, const struct task *task);

/* Refuses what srun could not be told. */
pare_status launcher_check(struct plan *plan, const struct task *task);

/* A launcher that gets a signal kills its ranks before they can save, so this goes around it.
 * Returns false if the launcher has to get the signal after all. */
bool launcher_signal_ranks(const struct task *task, pid_t launcher, int signal);

#endif
