/* The config.json of a new folder, and the other files that a convention keeps its settings in. */
#ifndef PARE_CHECKPOINT_FOLDER_CONFIG_H
#define PARE_CHECKPOINT_FOLDER_CONFIG_H

#include "checkpoint/convention.h"
#include "checkpoint/writer.h"

/* `convention` is NULL for a model that is not quantized. */
pare_status folder_config_write(const char *folder, const struct checkpoint_plan *plan,
                                const struct convention *convention, json_t *excluded);

#endif
