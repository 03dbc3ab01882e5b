/* Takes a checked plan through its tasks on this machine, one at a time. */
#ifndef PARE_PIPELINE_RUNNER_H
#define PARE_PIPELINE_RUNNER_H

#include "pipeline/plan.h"

/* Fills each task's stage. A task's failure is no failure of this call. */
pare_status run_locally(struct plan *plan, bool *interrupted);

#endif
