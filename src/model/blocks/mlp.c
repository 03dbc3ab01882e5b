#include "model/blocks/mlp.h"

#include "model/narrowing.h"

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

static size_t kept_floats(const struct block *block, size_t tokens) {
    return tokens * 2 * ((const struct mlp_block *)block)->shape.inner;
}

static size_t backward_floats(const struct block *block, size_t tokens) {
    return size_min(tokens, RUN_TOKENS) * 2 *
           size_max(block->width, ((const struct mlp_block *)block)->shape.inner);
}

/* The part of a pass from token `first` on. */
static struct pass run_at(const struct block *block, const struct pass *pass, size_t first) {
    struct pass run = *pass;
    run.residual += first * block->width;
    run.tokens = size_min(RUN_TOKENS, pass->tokens - first);
    if (run.kept)
        run.kept += kept_floats(block, first);
    return run;
}

static pare_status forward_run(const struct mlp_block *self, struct pass run) {
    size_t count = run.tokens * self->shape.inner;
    float *normed = take_floats(&run.scratch, run.tokens * self->block.width);
    float *hidden = run.scratch, *gate = run.kept ? run.kept : hidden, *up = gate + count;
    TRY(block_normalize(&self->block, &run, &self->norm, normed));
    TRY(linear_project(
        run.backend, run.observer,
        &(struct projection){&self->linears[GATE], 2, {gate, up}, normed, run.tokens, false}));
    if (run.replay && !run.observer)
        return PARE_OK;
    TRY(RUN(run.backend, swiglu, hidden, gate, up, count));
    return linear_project(
        run.backend, run.observer,
        &(struct projection){
            &self->linears[DOWN], 1, {run.replay ? NULL : run.residual}, hidden, run.tokens, true});
}

static pare_status forward(const struct block *block, const struct pass *pass) {
    for (size_t first = 0; first < pass->tokens; first += RUN_TOKENS)
        TRY(forward_run((const struct mlp_block *)block, run_at(block, pass, first)));
    return PARE_OK;
}

static pare_status backward_run(const struct mlp_block *self, struct pass run, float *gradient) {
    size_t count = run.tokens * self->shape.inner;
    float *gate = run.kept, *up = gate + count;
    /* Of the down projection first, and then of the other two. */
    float *input = run.scratch;
    float *input_gradient = input + backward_floats(&self->block, run.tokens) / 2;

    TRY(RUN(run.backend, swiglu, input, gate, up, count));
    TRY(linear_backward(
        run.backend, run.observer,
        &(struct back_projection){
            &self->linears[DOWN], 1, {gradient}, input, run.tokens, input_gradient}));
    TRY(RUN(run.backend, swiglu_backward, gate, up, input_gradient, count));
    TRY(block_normalize(&self->block, &run, &self->norm, input));
    TRY(linear_backward(
        run.backend, run.observer,
        &(struct back_projection){
            &self->linears[GATE], 2, {gate, up}, input, run.tokens, input_gradient}));
    return block_normalize_backward(&self->block, &run, &self->norm, input_gradient, gradient);
}

static pare_status backward(const struct block *block, const struct pass *pass, float *gradient) {
    for (size_t first = 0; first < pass->tokens; first += RUN_TOKENS)
        TRY(backward_run((const struct mlp_block *)block, run_at(block, pass, first),
                         gradient + first * block->width));
    return PARE_OK;
}

/* Fills in all that follows from the shape. */
static void declare(struct mlp_block *self) {
    self->block.linears = self->linears;
    self->block.linear_count = LINEARS;
    self->block.vectors = &self->norm;
    self->block.vector_count = 1;
    self->block.junctions[0] = (struct junction){&self->linears[GATE], 2, .gains = &self->norm};
    self->block.junctions[1] = (struct junction){&self->linears[DOWN],
                                                 1,
                                                 .source = &self->linears[UP],
                                                 .span = self->shape.inner,
                                                 .repeats = 1,
                                                 .gate = &self->linears[GATE]};
    self->block.junction_count = 2;
    self->block.axes[0] = (struct axis){"intermediate_size", "ffn_hidden_size", self->shape.inner};
    self->block.axis_count = 1;
}

static pare_status narrow(struct block *copy, struct narrowing *narrowing) {
    struct mlp_block *self = (struct mlp_block *)copy;
    self->shape.inner = narrowing->sizes[0];
    declare(self);
    narrowing->rows[GATE] = narrowing->rows[UP] = narrowing->inner;
    return PARE_OK;
}

const struct block_kind mlp_kind = {
    .section = "ffn",
    .bytes = sizeof(struct mlp_block),
    .scratch_floats = scratch_floats,
    .forward = forward,
    .kept_floats = kept_floats,
    .backward_floats = backward_floats,
    .backward = backward,
    .narrow = narrow,
};

pare_status add_mlp(struct builder *builder, const char *layer, const struct mlp_names *names,
                    const struct mlp_shape *shape) {
    const char *module;
    TRY(ARENA_PRINTF(&builder->model->arena, module, "%s.%s", layer, names->module));
    struct mlp_block *self = builder_add_block(builder, &mlp_kind, module);
    if (!self)
        return PARE_NO_MEMORY;
    self->shape = *shape;
    declare(self);

    size_t width = self->block.width;
    const struct linear_shape shapes[LINEARS] = {
        [GATE] = {shape->inner, width, shape->bias, false, ROLE_PLAIN},
        [UP] = {shape->inner, width, shape->bias, true, ROLE_PLAIN},
        [DOWN] = {width, shape->inner, shape->bias, false, ROLE_PLAIN},
    };
    for (size_t i = 0; i < LINEARS; i++)
        TRY(builder_linear(builder, &self->linears[i], module, names->linears[i], shapes[i]));
    return builder_norm(builder, &self->norm, layer, names->norm, width);
}
