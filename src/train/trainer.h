/* A whole training run, from its job to its published output. */
#ifndef PARE_TRAIN_TRAINER_H
#define PARE_TRAIN_TRAINER_H

#include "train/lessons.h"
#include "train/outcome.h"

/* Whether `command` made `output`, which so may be this very job's. */
bool is_training_output(const char *output, const char *command);

/* `outcome` comes zeroed, and is to be freed on failure too. */
pare_status train(struct outcome *outcome, struct lessons *lessons);

/* For lessons->plan: says what the run needs, given the course's optimizer and the bytes of the
 * lessons' own work, and fails if that is more than is free. */
pare_status trainer_check_room(struct trainer *trainer, size_t work_bytes);
struct parameters *trainer_parameters(const struct trainer *trainer);
const char *trainer_folder(const struct trainer *trainer);

#endif
