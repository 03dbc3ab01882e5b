/* The text of a batch script. The shell gets users' text only in single quotes, and #SBATCH lines
 * get only what resources_read has found harmless. */
#ifndef PARE_PIPELINE_SLURM_SCRIPT_H
#define PARE_PIPELINE_SLURM_SCRIPT_H

#include "pipeline/plan.h"

/* One call of sbatch. */
struct batch {
    struct task *task;
    bool is_array;     /* of those parts of `task` that are pending */
    const char *array; /* for a whole: the job of its parts, if any had to run */
    const char *tag;
};

/* The tasks that it waits for must have their jobs. *waits tells whether there are any. */
pare_status batch_write(const char **text, bool *waits, struct plan *plan,
                        const struct batch *batch);

#endif
