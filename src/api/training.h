/* The checks that pare_train and pare_grpo share. */
#ifndef PARE_API_TRAINING_H
#define PARE_API_TRAINING_H

#include "api/handles.h"
#include "train/job.h"

#define MAX_TENSOR_RANKS ((size_t)256)
#define MAX_AXIS_RANKS ((size_t)4096)

static inline pare_number given(double value) {
    return (pare_number){true, value};
}

static inline pare_status refuse_if(bool wrong, const char *message) {
    return wrong ? fail(PARE_BAD_OPTION, "%s", message) : PARE_OK;
}

/* One that is not given always passes. */
pare_status check_number(const char *option, pare_number number, double least, double most);

pare_status resolve_fp8(struct fp8_settings *settings, pare_fp8_options options);

/* Checks job->options, and fills in their names and the job's settings. */
pare_status resolve_job(struct job *job, bool with_teacher);

/* Lets pass an output that `command` made, since it may be the result of this very job. */
pare_status check_training_output(const pare_train_options *options, const char *command);

#endif
