/* The MLP: down(activation(gate(x)) * up(x)) or, without a gate, down(activation(up(x))). */
#ifndef PARE_MODEL_BLOCKS_MLP_H
#define PARE_MODEL_BLOCKS_MLP_H

#include "model/builder.h"

struct mlp_shape {
    size_t inner;
    bool bias, lacks_gate;
    enum activation activation;
};

/* The linears are within `module`, and the rest within the layer. */
struct mlp_names {
    const char *norm, *module;
    const char *linears[3];  /* gate, up, down */
    const char *output_norm; /* may be NULL */
};

extern const struct block_kind mlp_kind;

pare_status add_mlp(struct builder *builder, const char *layer, const struct mlp_names *names,
                    const struct mlp_shape *shape);

/* The rest serves blocks that hold several. */

/* Tokens are independent here, so a long sequence passes in runs and needs little scratch. */
#define MLP_RUN ((size_t)512)

/* The linears before the last. */
static inline size_t mlp_readers(const struct mlp_shape *shape) {
    return shape->lacks_gate ? 1 : 2;
}

/* Makes `linears` a part of `owner`, behind its first norm. It has no name yet. */
pare_status mlp_make_part(struct block **part, struct arena *arena, const struct block *owner,
                          struct linear *linears, const struct mlp_shape *shape);
pare_status mlp_read_linears(struct builder *builder, const struct block *block,
                             const char *const names[3]);

const struct mlp_shape *mlp_shape_of(const struct block *block);

/* Some rows on their way through the readers. */
struct widening {
    const float *normed;
    size_t rows;
    float *outputs;         /* of each reader in turn */
    const uint32_t *places; /* as in a back_projection */
};

pare_status mlp_widen(const struct block *block, const struct pass *pass, const struct widening *w);
/* `hidden` may be the outputs. */
pare_status mlp_activate(const struct block *block, const struct pass *pass,
                         const struct widening *w, float *hidden);
/* Destroys the outputs. The two gradients may be the same. */
pare_status mlp_widen_backward(const struct block *block, const struct pass *pass,
                               const struct widening *w, const float *hidden_gradient,
                               float *normed_gradient);

#endif
