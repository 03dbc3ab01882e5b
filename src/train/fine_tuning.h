/* Training on rows of text, by cross-entropy or from a teacher. */
#ifndef PARE_TRAIN_FINE_TUNING_H
#define PARE_TRAIN_FINE_TUNING_H

#include "train/job.h"

/* *result is for mem_free. Its `seconds` are left to the caller. */
pare_status fine_tune(pare_training **result, const struct job *job);

#endif
