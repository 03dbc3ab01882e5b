/* Mamba-2 and Gated DeltaNet, which are one block: project, convolve, scan, gate, normalize and
 * project again. They differ in the scan's rule, and in where each signal lies in the projections.
 */
#ifndef PARE_MODEL_BLOCKS_RECURRENT_H
#define PARE_MODEL_BLOCKS_RECURRENT_H

#include "model/builder.h"

/* The first three are convolved. Mamba calls them C, B, x, z and dt, and has no strengths. */
enum signal {
    SIGNAL_QUERIES,
    SIGNAL_KEYS,
    SIGNAL_VALUES,
    SIGNAL_GATES,
    SIGNAL_STEPS,
    SIGNAL_STRENGTHS,
    SIGNALS,
    CONVOLVED_SIGNALS = SIGNAL_GATES,
};

#define MOST_PROJECTIONS 4

struct projection_layout {
    const char *name;
    enum signal signals[SIGNALS]; /* in the order of its outputs */
    size_t signal_count;
    enum layer_role role; /* a run of one role is a group */
};

struct recurrent_layout {
    const char *norm, *module; /* within the layer */
    const char *keys[3];       /* of the config: the groups, the heads, and Mamba's head size */
    struct projection_layout projections[MOST_PROJECTIONS]; /* up to one without a name */
    enum signal convolved[CONVOLVED_SIGNALS];               /* in the order of its channels */
    bool is_by_group; /* a projection has all its signals for one group, and then for the next */
    /* The delta rule, on queries and keys of length 1, with a norm for each head before the gate.
     * Otherwise Mamba's, with a norm for each group after it. */
    bool is_delta;
};

extern const struct recurrent_layout mamba_layout, interleaved_delta_layout, split_delta_layout;

struct recurrent_shape {
    size_t heads, groups, key_size, value_size, taps;
    bool bias, convolution_bias;
    float least_step;
};

extern const struct block_kind recurrent_kind;

pare_status add_recurrent(struct builder *builder, const char *layer,
                          const struct recurrent_layout *layout,
                          const struct recurrent_shape *shape);

/* `block` must have come from add_recurrent. */
const struct recurrent_shape *recurrent_shape_of(const struct block *block);

#endif
