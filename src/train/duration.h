/* How long training on rows of text is going to take, roughly. */
#ifndef PARE_TRAIN_DURATION_H
#define PARE_TRAIN_DURATION_H

#include "train/job.h"

/* Of the steps and the held-out scores. 0 for a real run too small to be worth timing a product. */
pare_status expected_duration(double *seconds, const struct job *job, const struct course *course,
                              uint64_t trained_values);

#endif
