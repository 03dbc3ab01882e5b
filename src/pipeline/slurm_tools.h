/* Slurm's own commands, which are all that pare knows of a cluster. */
#ifndef PARE_PIPELINE_SLURM_TOOLS_H
#define PARE_PIPELINE_SLURM_TOOLS_H

#include "base/json.h"
#include "shell/words.h"
#include "text/buffer.h"

/* Fails with the command's complaint. `output`, which may be NULL, gets stdout and then a zero. */
pare_status slurm_call(struct buffer *output, const struct words *arguments);

enum job_phase {
    JOB_ENDED, /* or unknown to Slurm, which soon forgets */
    JOB_WAITING,
    JOB_AT_WORK,
    JOB_ENDING,
};

struct job {
    enum job_phase phase;
    const char *state, *reason; /* in Slurm's words; empty if it has forgotten the job */
};

/* The jobs of a user whose names end with `tag`. The caller owns *queue, also after a failure. */
pare_status queue_read(json_t **queue, size_t user, const char *tag);

/* An element of an array is ARRAY_INDEX. In a NULL queue, every job has ended. */
struct job queue_find(const json_t *queue, const char *id);

#endif
