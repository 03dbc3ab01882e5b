/* Reading an architecture's keys, on the way to a config. */
#ifndef PARE_CHECKPOINT_GGUF_DERIVATION_H
#define PARE_CHECKPOINT_GGUF_DERIVATION_H

#include "checkpoint/gguf/source.h"

#define MOST_LAYERS 4096

struct derivation {
    struct gguf_source *source;
    const struct architecture *architecture;
    const json_t *keys; /* the architecture's */
    json_t *config;
};

/* A key that is absent leaves the value as it is, unless that is 0. */
pare_status read_size(const struct derivation *d, const char *key, size_t *size);
pare_status read_positive(const struct derivation *d, const char *key, double *number);

/* From a list, or from one number for all layers. */
pare_status read_layer_size(const struct derivation *d, const char *key, size_t layer,
                            size_t *size);

pare_status put_size(const struct derivation *d, const char *name, size_t size);
pare_status carry_size(const struct derivation *d, const char *name, const char *key, size_t *size);

/* Nemotron-H's pattern and the sizes that its layers share. */
pare_status derive_pattern(const struct derivation *d, size_t layers, size_t *heads);

/* Experts, and what mixes tokens besides full attention. After the common sizes. */
pare_status derive_blocks(const struct derivation *d, size_t layers, size_t heads);

#endif
