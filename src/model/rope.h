/* Rotary position embeddings: from a config's settings to frequencies. */
#ifndef PARE_MODEL_ROPE_H
#define PARE_MODEL_ROPE_H

#include "base/json.h"
#include "base/memory.h"

struct rope {
    size_t pairs;       /* that are turned, at the start of each head; may be 0 */
    float *frequencies; /* [pairs] */
    float gain;
    /* What they come from, for runtimes that make their own. */
    const char *type;
    double theta, factor;
    size_t original_context;
    bool is_tuned; /* YaRN, with other settings than those three */
};

/* Zeroed, they are Llama's. */
struct rope_defaults {
    double theta;
    double share;              /* of a head; only a family that gives one may turn less than all */
    const char *own_theta_key; /* in place of rope_theta; then rope_scaling does not count */
};

struct rope_request {
    const json_t *config;
    const char *layer_type; /* picks the settings, where they differ by layer */
    size_t head_size;
    size_t context; /* max_position_embeddings */
    struct rope_defaults defaults;
};

/* Reads rope_parameters, or rope_theta with rope_scaling. */
pare_status rope_from_config(struct rope *rope, const struct rope_request *request,
                             struct arena *arena);

#endif
