#include "model/blocks/mlp.h"

/* Tokens are independent here, so a long sequence passes in runs and needs little scratch. */
#define RUN_TOKENS ((size_t)512)

enum {
    GATE,
    UP,
    DOWN,
    LINEARS
};

struct mlp_block {
    struct block block;
    struct mlp_shape shape;
    struct linear linears[LINEARS];
    struct vector norm;
};

static size_t scratch_floats(const struct block *block, size_t tokens) {
    const struct mlp_block *self = (const struct mlp_block *)block;
    return size_min(tokens, RUN_TOKENS) * (block->width + 2 * self->shape.inner);
}

static pare_status forward_run(const struct mlp_block *self, const struct pass *pass,
                               float *residual, size_t tokens) {
    float *scratch = pass->scratch;
    float *normed = take_floats(&scratch, tokens * self->block.width);
    float *gate = take_floats(&scratch, tokens * self->shape.inner);
    float *up = take_floats(&scratch, tokens * self->shape.inner);
    TRY(RUN(pass->backend, rms_norm, normed, residual, self->norm.device, tokens, self->block.width,
            self->block.epsilon));
    TRY(linear_project(
        pass->backend, pass->observer,
        &(struct projection){&self->linears[GATE], 2, {gate, up}, normed, tokens, false}));
    TRY(RUN(pass->backend, swiglu, gate, gate, up, tokens * self->shape.inner));
    return linear_project(
        pass->backend, pass->observer,
        &(struct projection){&self->linears[DOWN], 1, {residual}, gate, tokens, true});
}

static pare_status forward(const struct block *block, const struct pass *pass) {
    for (size_t first = 0; first < pass->tokens; first += RUN_TOKENS)
        TRY(forward_run((const struct mlp_block *)block, pass,
                        pass->residual + first * block->width,
                        size_min(RUN_TOKENS, pass->tokens - first)));
    return PARE_OK;
}

pare_status add_mlp(struct builder *builder, const char *layer, const struct mlp_names *names,
                    const struct mlp_shape *shape) {
    static const struct block_kind kind = {.scratch_floats = scratch_floats, .forward = forward};
    const char *module;
    TRY(ARENA_PRINTF(&builder->model->arena, module, "%s.%s", layer, names->module));
    struct mlp_block *self = builder_add_block(builder, &kind, sizeof *self, module);
    if (!self)
        return PARE_NO_MEMORY;
    self->shape = *shape;
    self->block.linears = self->linears;
    self->block.linear_count = LINEARS;
    self->block.vectors = &self->norm;
    self->block.vector_count = 1;

    size_t width = self->block.width;
    const struct linear_shape shapes[LINEARS] = {
        [GATE] = {shape->inner, width, shape->bias, false},
        [UP] = {shape->inner, width, shape->bias, true},
        [DOWN] = {width, shape->inner, shape->bias, false},
    };
    for (size_t i = 0; i < LINEARS; i++)
        TRY(builder_linear(builder, &self->linears[i], module, names->linears[i], shapes[i]));
    return builder_norm(builder, &self->norm, layer, names->norm, width);
}
