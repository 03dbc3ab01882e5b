/* A whole training run, from its job to its published output. */
#ifndef PARE_TRAIN_TRAINER_H
#define PARE_TRAIN_TRAINER_H

#include "train/job.h"

/* Whether `output` was made by training, and so may be this very job's. */
bool is_training_output(const char *output);

/* *result is for mem_free. Its `seconds` are left to the caller. */
pare_status train(pare_training **result, const struct job *job);

#endif
