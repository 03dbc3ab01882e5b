/* One task's turn, on this machine. */
#ifndef PARE_PIPELINE_STAGE_H
#define PARE_PIPELINE_STAGE_H

#include "pipeline/plan.h"

/* Runs a task unless its manifest still holds, or in a dry run only finds that out. Whatever
 * happens, failures included, ends up in task->stage. */
void stage_run(struct plan *plan, struct task *task);

#endif
