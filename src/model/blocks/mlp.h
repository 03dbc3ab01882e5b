/* The gated MLP: down(silu(gate(x)) * up(x)). */
#ifndef PARE_MODEL_BLOCKS_MLP_H
#define PARE_MODEL_BLOCKS_MLP_H

#include "model/builder.h"

struct mlp_shape {
    size_t inner;
    bool bias;
};

/* The first two are within the layer, and the rest within `module`. */
struct mlp_names {
    const char *norm, *module;
    const char *linears[3]; /* gate, up, down */
};

extern const struct block_kind mlp_kind;

pare_status add_mlp(struct builder *builder, const char *layer, const struct mlp_names *names,
                    const struct mlp_shape *shape);

#endif
