/* What lets transformers load a model whose layers differ: a Python file, and the keys of
 * config.json that name it. Such a model has a model_type of its own, so that a runtime that would
 * build all layers alike refuses it. */
#ifndef PARE_CHECKPOINT_MODELING_H
#define PARE_CHECKPOINT_MODELING_H

#include "base/json.h"

#define BLOCK_CONFIGS "block_configs"

/* "llama" for "uneven_llama", and for "llama". */
const char *even_model_type(const char *model_type);

/* Adds the file and the keys if the config has block_configs, and removes them if not. The
 * model_type must be of a family that pare runs. */
pare_status modeling_settle(const char *folder, json_t *config);

#endif
