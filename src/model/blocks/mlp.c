#include "model/blocks/mlp.h"

#include "model/config.h"
#include "model/narrowing.h"
#include "model/uneven.h"

enum {
    NORM,
    OUTPUT_NORM,
    VECTORS
};

/* A part has its linears and its norm in its owner. */
struct mlp_block {
    struct block block;
    struct mlp_shape shape;
    bool has_output_norm;
    const struct vector *gains;
    struct linear linears[3];
    struct vector vectors[VECTORS];
};

const struct mlp_shape *mlp_shape_of(const struct block *block) {
    return &((const struct mlp_block *)block)->shape;
}

static size_t widened(const struct block *block) {
    return mlp_readers(mlp_shape_of(block)) * mlp_shape_of(block)->inner;
}

static size_t scratch_floats(const struct block *block, size_t tokens) {
    return size_min(tokens, MLP_RUN) * (block->width + widened(block));
}

static size_t kept_floats(const struct block *block, size_t tokens) {
    return tokens * (widened(block) + (block->output_norm ? block->width : 0));
}

static size_t backward_floats(const struct block *block, size_t tokens) {
    return size_min(tokens, MLP_RUN) * 2 * size_max(block->width, mlp_shape_of(block)->inner);
}

static float *second_outputs(const struct block *block, const struct widening *w) {
    return mlp_shape_of(block)->lacks_gate ? NULL
                                           : w->outputs + w->rows * mlp_shape_of(block)->inner;
}

pare_status mlp_widen(const struct block *block, const struct pass *pass,
                      const struct widening *w) {
    return linear_project(pass->backend, pass->observer,
                          &(struct projection){block->linears,
                                               block->linear_count - 1,
                                               {w->outputs, second_outputs(block, w)},
                                               w->normed,
                                               w->rows,
                                               false});
}

pare_status mlp_activate(const struct block *block, const struct pass *pass,
                         const struct widening *w, float *hidden) {
    const struct mlp_shape *shape = mlp_shape_of(block);
    return RUN(pass->backend, activate, shape->activation, hidden, w->outputs,
               second_outputs(block, w), w->rows * shape->inner);
}

pare_status mlp_widen_backward(const struct block *block, const struct pass *pass,
                               const struct widening *w, const float *hidden_gradient,
                               float *normed_gradient) {
    const struct mlp_shape *shape = mlp_shape_of(block);
    TRY(RUN(pass->backend, activate_backward, shape->activation, w->outputs,
            second_outputs(block, w), hidden_gradient, w->rows * shape->inner));
    return linear_backward(pass->backend, pass->observer,
                           &(struct back_projection){block->linears,
                                                     block->linear_count - 1,
                                                     {w->outputs, second_outputs(block, w)},
                                                     w->normed,
                                                     w->rows,
                                                     normed_gradient,
                                                     w->places});
}

/* Every rank of a tensor group brings as many of a run's tokens. */
static size_t run_tokens(const struct block *block) {
    return block_pass_tokens(block, block_own_tokens(block, MLP_RUN));
}

/* The part of a pass from token `first` on. */
static struct pass run_at(const struct block *block, const struct pass *pass, size_t first) {
    struct pass run = *pass;
    run.residual += block_own_tokens(block, first) * block->width;
    run.tokens = size_min(run_tokens(block), pass->tokens - first);
    if (run.kept)
        run.kept += kept_floats(block, first);
    return run;
}

static pare_status forward_run(const struct block *block, struct pass run) {
    float *normed = run.scratch, *hidden = normed + run.tokens * block->width;
    struct widening w = {normed, run.tokens, .outputs = run.kept ? run.kept : hidden};
    TRY(block_normalize(block, &run, ((const struct mlp_block *)block)->gains, normed));
    TRY(mlp_widen(block, &run, &w));
    if (!block_must_write(block, &run))
        return PARE_OK;
    TRY(mlp_activate(block, &run, &w, hidden));
    return block_write(block, &run, hidden,
                       run.kept ? run.kept + run.tokens * widened(block) : NULL, normed);
}

static pare_status forward(const struct block *block, const struct pass *pass) {
    for (size_t first = 0; first < pass->tokens; first += run_tokens(block))
        TRY(forward_run(block, run_at(block, pass, first)));
    return PARE_OK;
}

static pare_status backward_run(const struct block *block, struct pass run, float *gradient) {
    const struct vector *gains = ((const struct mlp_block *)block)->gains;
    /* Of the down projection first, and then of the others. */
    float *input = run.scratch, *input_gradient = input + backward_floats(block, run.tokens) / 2;
    struct widening w = {input, run.tokens, .outputs = run.kept};
    TRY(mlp_activate(block, &run, &w, input));
    TRY(block_write_backward(block, &run, gradient, input, run.kept + run.tokens * widened(block),
                             input_gradient));
    TRY(block_normalize(block, &run, gains, input));
    TRY(mlp_widen_backward(block, &run, &w, input_gradient, input_gradient));
    return block_normalize_backward(block, &run, gains, input_gradient, gradient);
}

static pare_status backward(const struct block *block, const struct pass *pass, float *gradient) {
    for (size_t first = 0; first < pass->tokens; first += run_tokens(block))
        TRY(backward_run(block, run_at(block, pass, first),
                         gradient + block_own_tokens(block, first) * block->width));
    return PARE_OK;
}

static void declare_linears(struct mlp_block *self, struct linear *linears) {
    struct block *block = &self->block;
    block->linears = linears;
    block->linear_count = mlp_readers(&self->shape) + 1;
    /* Without a gate, a scale would have to pass through the activation. */
    if (!self->shape.lacks_gate)
        block->junctions[block->junction_count++] = (struct junction){
            &linears[2],        1, .source = &linears[1], .span = self->shape.inner, .repeats = 1,
            .gate = &linears[0]};
}

/* Fills in all that follows from the shape. */
static void declare(struct mlp_block *self) {
    struct block *block = &self->block;
    self->gains = block->vectors = self->vectors;
    block->vector_count = 1 + self->has_output_norm;
    block->output_norm = self->has_output_norm ? &self->vectors[OUTPUT_NORM] : NULL;
    block->junctions[0] =
        (struct junction){self->linears, mlp_readers(&self->shape), .gains = &self->vectors[NORM]};
    block->junction_count = 1;
    declare_linears(self, self->linears);
    block->axes[0] =
        (struct axis){"intermediate_size", "ffn_hidden_size", self->shape.inner, .runs = 1};
    block->axis_count = 1;
}

static pare_status narrow(struct block *copy, struct narrowing *narrowing) {
    struct mlp_block *self = (struct mlp_block *)copy;
    self->shape.inner = narrowing->sizes[0];
    declare(self);
    for (size_t i = 0; i < mlp_readers(&self->shape); i++)
        narrowing->rows[i] = narrowing->inner;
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

pare_status mlp_read_linears(struct builder *builder, const struct block *block,
                             const char *const names[3]) {
    const struct mlp_shape *shape = mlp_shape_of(block);
    size_t readers = mlp_readers(shape);
    for (size_t i = 0; i < readers; i++)
        TRY(builder_linear(
            builder, &block->linears[i], block->name, names[2 - readers + i],
            (struct linear_shape){shape->inner, block->width, shape->bias, .shares_input = i > 0}));
    return builder_linear(builder, block_writer(block), block->name, names[2],
                          (struct linear_shape){block->width, shape->inner, .bias = shape->bias});
}

pare_status add_mlp(struct builder *builder, const char *layer, const struct mlp_names *names,
                    const struct mlp_shape *shape) {
    struct mlp_shape own = *shape;
    const char *module;
    bool is_absent;
    TRY(uneven_section(&is_absent, builder, &mlp_kind,
                       &(struct own_size){"intermediate_size", &own.inner, CONFIG_MAX_SIZE}, 1));
    if (is_absent)
        return PARE_OK;
    TRY(ARENA_PRINTF(&builder->model->arena, module, "%s.%s", layer, names->module));
    struct mlp_block *self = builder_add_block(builder, &mlp_kind, module);
    if (!self)
        return PARE_NO_MEMORY;
    self->shape = own;
    self->has_output_norm = names->output_norm;
    declare(self);
    TRY(mlp_read_linears(builder, &self->block, names->linears));
    if (names->output_norm)
        TRY(builder_norm(builder, &self->vectors[OUTPUT_NORM], layer, names->output_norm,
                         self->block.width));
    return builder_norm(builder, &self->vectors[NORM], layer, names->norm, self->block.width);
}

pare_status mlp_make_part(struct block **part, struct arena *arena, const struct block *owner,
                          struct linear *linears, const struct mlp_shape *shape) {
    struct mlp_block *self;
    TRY(ARENA_ALLOC(arena, self, 1));
    *part = &self->block;
    self->block =
        (struct block){&mlp_kind, NULL, owner->layer, owner->width, .epsilon = owner->epsilon};
    self->shape = *shape;
    self->gains = owner->vectors;
    declare_linears(self, linears);
    return PARE_OK;
}
