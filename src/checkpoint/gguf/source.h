/* A GGUF file that is open as a checkpoint. */
#ifndef PARE_CHECKPOINT_GGUF_SOURCE_H
#define PARE_CHECKPOINT_GGUF_SOURCE_H

#include "checkpoint/gguf/names.h"

struct gguf_source {
    struct gguf_file file;
    struct geometry geometry;
};

/* Makes the config.json that the keys and the placed tensors stand for, and sets the geometry. The
 * caller owns *config, also on failure. */
pare_status derive_config(json_t **config, struct gguf_source *source);

/* Adds to `scaling` the settings of the type llama3 that divide the frequencies as `factors` does.
 */
pare_status derive_llama3_scaling(json_t *scaling, const struct gguf_tensor *tensor, double theta);

#endif
