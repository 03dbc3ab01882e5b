/* A run on Slurm. Every task that has to run gets a batch job, which enters pare again for that one
 * task. Identities, manifests and logs are thus those of a run on this machine. */
#ifndef PARE_PIPELINE_SLURM_H
#define PARE_PIPELINE_SLURM_H

#include "pipeline/plan.h"

/* Submits a checked plan, or in a dry run only writes out its scripts. */
pare_status slurm_submit(struct plan *plan);

/* In a batch job: the turn of the task options->job. */
pare_status slurm_run_job(struct plan *plan);

/* Gives a plan that has only its folder the submitted tasks, as they stand. As the options ask, it
 * first cancels their jobs, or waits for them. *queued counts the jobs that have not ended. */
pare_status slurm_status(struct plan *plan, size_t *queued);

/* Fails while jobs of the folder's latest submission are in the queue. */
pare_status slurm_check_idle(const struct plan *plan);

/* Sets the stage of a submitted task, after those before it. `queue` is as for queue_find, and must
 * have been read before. */
pare_status slurm_settle(struct plan *submitted, struct task *task, const json_t *queue);

/* Writes run.json anew from the outcomes so far. A failure is only warned of. */
void slurm_refresh_run(const struct plan *plan);

#endif
