/* The weights that rollouts are sampled with: packed copies of the trainer's. They stand in for a
 * model's own while it samples, and share its norms, biases, adapters and head. */
#ifndef PARE_RL_SAMPLING_WEIGHTS_H
#define PARE_RL_SAMPLING_WEIGHTS_H

#include "train/parameters.h"

enum rollout_format {
    ROLLOUT_FULL,
    ROLLOUT_FP8,
    ROLLOUT_NVFP4,
};

struct rollout_precision {
    enum rollout_format format;
    size_t first_layers, last_layers; /* that stay in full precision */
};

/* Zeroed, it may be closed. */
struct sampling_weights {
    struct parameters *parameters; /* the trainer's, or a mirror of them */
    const struct model *model;
    struct backend *backend;
    size_t linear_count; /* of the whole model */
    struct fp8_scheme input_scheme;
    struct stand_in *stand_ins; /* by a linear's index */
    size_t packed_count;        /* of those in the rollouts' format */
    size_t bytes;
    /* Room for any one layer. */
    size_t most_codes, most_scale_bytes, most_rows;
    uint8_t *codes, *block_scales;
    float *tile_steps;
    uint32_t *tile_of_row; /* host */
};

/* Takes no device memory yet. */
pare_status sampling_weights_open(struct sampling_weights *weights, struct parameters *parameters,
                                  struct rollout_precision precision);
void sampling_weights_close(struct sampling_weights *weights);

/* Makes codes and scales anew, together, from the parameters as they are now. All ranks call it. */
pare_status sampling_weights_refresh(struct sampling_weights *weights);

/* Exchanges them with the model's own; the second call undoes the first. */
void sampling_weights_swap(const struct sampling_weights *weights);

#endif
