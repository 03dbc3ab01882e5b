/* The tensors of a recurrent block: where each signal lies, reading them, and selecting from them.
 */
#include "model/blocks/recurrent_block.h"
#include "model/config.h"
#include "model/narrowing.h"
#include "model/uneven.h"

const struct recurrent_layout mamba_layout = {
    "norm",
    "mixer",
    {"n_groups", "mamba_num_heads", "mamba_head_dim"},
    {{"in_proj",
      {SIGNAL_GATES, SIGNAL_VALUES, SIGNAL_KEYS, SIGNAL_QUERIES, SIGNAL_STEPS},
      .signal_count = 5}},
    .convolved = {SIGNAL_VALUES, SIGNAL_KEYS, SIGNAL_QUERIES},
};

/* Qwen3-Next's. */
const struct recurrent_layout interleaved_delta_layout = {
    "input_layernorm",
    "linear_attn",
    {"linear_num_key_heads", "linear_num_value_heads"},
    {{"in_proj_qkvz",
      {SIGNAL_QUERIES, SIGNAL_KEYS, SIGNAL_VALUES, SIGNAL_GATES},
      .signal_count = 4},
     {"in_proj_ba", {SIGNAL_STRENGTHS, SIGNAL_STEPS}, 2, ROLE_DELICATE}},
    {SIGNAL_QUERIES, SIGNAL_KEYS, SIGNAL_VALUES},
    .is_by_group = true,
    .is_delta = true,
};

/* Qwen3.5's. */
const struct recurrent_layout split_delta_layout = {
    "input_layernorm",
    "linear_attn",
    {"linear_num_key_heads", "linear_num_value_heads"},
    {{"in_proj_qkv", {SIGNAL_QUERIES, SIGNAL_KEYS, SIGNAL_VALUES}, .signal_count = 3},
     {"in_proj_z", {SIGNAL_GATES}, .signal_count = 1},
     {"in_proj_b", {SIGNAL_STRENGTHS}, 1, ROLE_DELICATE},
     {"in_proj_a", {SIGNAL_STEPS}, 1, ROLE_DELICATE}},
    {SIGNAL_QUERIES, SIGNAL_KEYS, SIGNAL_VALUES},
    .is_delta = true,
};

/* DeltaNet's heads share the gains of their norm, and keep their size. Mamba's kernels want a
 * multiple of 8. */
static void declare_axes(struct recurrent_block *self) {
    const struct recurrent_shape *shape = &self->shape;
    const char *const *keys = self->layout->keys;
    struct axis *axes = self->block.axes;
    axes[0] = (struct axis){keys[0], self->layout->is_delta ? keys[0] : "mamba_num_groups",
                            shape->groups, 1, .step = 1};
    axes[1] =
        (struct axis){keys[1], keys[1], shape->heads / shape->groups, shape->groups, .step = 1};
    axes[2] = (struct axis){
        keys[2],           keys[2], shape->value_size, shape->heads, shape->value_size % 8 ? 1 : 8,
        .states_run = true};
    self->block.axis_count = self->layout->is_delta ? 2 : 3;
}

/* Fills in all that follows from the shape. */
static void declare(struct recurrent_block *self) {
    const struct recurrent_shape *shape = &self->shape;
    struct block *block = &self->block;
    size_t *sizes = self->sizes;
    sizes[SIGNAL_QUERIES] = sizes[SIGNAL_KEYS] = shape->groups * shape->key_size;
    sizes[SIGNAL_VALUES] = sizes[SIGNAL_GATES] = shape->heads * shape->value_size;
    sizes[SIGNAL_STEPS] = shape->heads;
    sizes[SIGNAL_STRENGTHS] = self->layout->is_delta ? shape->heads : 0;
    self->projected = self->convolved = 0;
    for (enum signal i = 0; i < SIGNALS; i++)
        self->projected += sizes[i];
    for (size_t i = 0; i < CONVOLVED_SIGNALS; i++) {
        self->channels[self->layout->convolved[i]] = self->convolved;
        self->convolved += sizes[self->layout->convolved[i]];
    }
    block->linears = self->linears;
    block->vectors = self->vectors;
    block->vector_count = VECTORS;
    block->state_floats = self->convolved * (shape->taps - 1) + inner_size(self) * shape->key_size;
    /* In DeltaNet two groups read the first norm, and all heads share the second. */
    block->junction_count = self->layout->is_delta ? 0 : 2;
    block->junctions[0] = (struct junction){&self->linears[0], 1, .gains = &self->vectors[NORM]};
    block->junctions[1] =
        (struct junction){&self->linears[1], 1, .gains = &self->vectors[INNER_NORM]};
    block->inner_norm = self->layout->is_delta ? NULL : &self->vectors[INNER_NORM];
    declare_axes(self);
}

/* Some signals side by side, in so many runs. */
struct bundle {
    const enum signal *signals;
    size_t count, old_runs, runs;
};

/* `kept` is what remains of each signal. */
static pare_status select_bundle(struct selection *selection, struct bundle bundle,
                                 const struct recurrent_block *old, const struct selection *kept,
                                 struct arena *arena) {
    size_t count = 0, old_stride = 0;
    uint32_t *places = NULL;
    for (size_t i = 0; i < bundle.count; i++) {
        count += kept[bundle.signals[i]].count;
        old_stride += old->sizes[bundle.signals[i]] / bundle.old_runs;
    }
    if (kept->places)
        TRY(ARENA_ALLOC(arena, places, count));
    *selection = (struct selection){places, count};
    for (size_t run = 0; places && run < bundle.runs; run++)
        for (size_t i = 0, offset = 0; i < bundle.count; i++) {
            struct selection own = kept[bundle.signals[i]];
            size_t size = own.count / bundle.runs,
                   old_size = old->sizes[bundle.signals[i]] / bundle.old_runs;
            for (size_t j = run * size; j < (run + 1) * size; j++)
                *places++ = (uint32_t)(own.places[j] / old_size * old_stride + offset +
                                       own.places[j] % old_size);
            offset += old_size;
        }
    return PARE_OK;
}

static pare_status select_signals(struct selection *kept, const struct recurrent_block *self,
                                  const struct recurrent_block *old, const struct narrowing *n) {
    kept[SIGNAL_VALUES] = kept[SIGNAL_GATES] = n->inner;
    TRY(selection_units(&kept[SIGNAL_STEPS], n->inner, self->shape.value_size,
                        old->shape.value_size, n->arena));
    TRY(selection_units(&kept[SIGNAL_KEYS], n->inner, inner_size(self) / self->shape.groups,
                        inner_size(old) / old->shape.groups, n->arena));
    TRY(selection_expand(&kept[SIGNAL_KEYS], self->shape.key_size, n->arena));
    kept[SIGNAL_QUERIES] = kept[SIGNAL_KEYS];
    kept[SIGNAL_STRENGTHS] = kept[SIGNAL_STEPS];
    return PARE_OK;
}

pare_status recurrent_narrow(struct block *copy, struct narrowing *n) {
    struct recurrent_block *self = (struct recurrent_block *)copy, old = *self;
    const struct recurrent_layout *layout = self->layout;
    struct selection kept[SIGNALS], *entries = n->entries;
    self->shape.groups = n->sizes[0];
    self->shape.heads = n->sizes[0] * n->sizes[1];
    if (!layout->is_delta) {
        self->shape.value_size = n->sizes[2];
        entries[INNER_NORM] = n->inner;
    }
    declare(self);
    TRY(select_signals(kept, self, &old, n));
    for (size_t i = 0; i + 1 < copy->linear_count; i++) {
        const struct projection_layout *own = &layout->projections[i];
        struct bundle bundle = {own->signals, own->signal_count,
                                layout->is_by_group ? old.shape.groups : 1,
                                layout->is_by_group ? self->shape.groups : 1};
        TRY(select_bundle(&n->rows[i], bundle, &old, kept, n->arena));
    }
    entries[STEP_BIAS] = entries[LOG_RATES] = entries[SKIPS] = kept[SIGNAL_STEPS];
    TRY(select_bundle(&entries[TAP_BIAS],
                      (struct bundle){layout->convolved, CONVOLVED_SIGNALS, 1, 1}, &old, kept,
                      n->arena));
    entries[TAPS] = entries[TAP_BIAS];
    return selection_expand(&entries[TAPS], self->shape.taps, n->arena);
}

static pare_status read_linears(struct builder *builder, struct recurrent_block *self) {
    struct block *block = &self->block;
    const struct projection_layout *layouts = self->layout->projections;
    for (size_t i = 0; i < MOST_PROJECTIONS && layouts[i].name; i++) {
        struct linear_shape shape = {0, block->width, self->shape.bias,
                                     i && layouts[i].role == layouts[i - 1].role, layouts[i].role};
        for (size_t j = 0; j < layouts[i].signal_count; j++)
            shape.outputs += self->sizes[layouts[i].signals[j]];
        TRY(builder_linear(builder, &self->linears[block->linear_count++], block->name,
                           layouts[i].name, shape));
    }
    return builder_linear(
        builder, &self->linears[block->linear_count++], block->name, "out_proj",
        (struct linear_shape){block->width, inner_size(self), .bias = self->shape.bias});
}

static pare_status read_vectors(struct builder *builder, struct recurrent_block *self) {
    static const char *const parts[] = {
        [STEP_BIAS] = "dt_bias", [LOG_RATES] = "A_log", [SKIPS] = "D"};
    const char *module = self->block.name, *convolution;
    struct vector *vectors = self->vectors;
    bool is_delta = self->layout->is_delta;
    TRY(ARENA_PRINTF(&builder->model->arena, convolution, "%s.conv1d", module));
    TRY(builder_tensor(builder, &vectors[TAPS], convolution, "weight", 3,
                       (size_t[]){self->convolved, 1, self->shape.taps}));
    if (self->shape.convolution_bias)
        TRY(builder_tensor(builder, &vectors[TAP_BIAS], convolution, "bias", 1, &self->convolved));
    for (size_t i = STEP_BIAS; i <= (is_delta ? LOG_RATES : SKIPS); i++)
        TRY(builder_tensor(builder, &vectors[i], module, parts[i], 1, &self->shape.heads));
    TRY(builder_norm(builder, &vectors[INNER_NORM], module, "norm",
                     is_delta ? self->shape.value_size : inner_size(self)));
    vectors[INNER_NORM].offset = 0; /* whatever the family's other norms do */
    return PARE_OK;
}

pare_status add_recurrent(struct builder *builder, const char *layer,
                          const struct recurrent_layout *layout,
                          const struct recurrent_shape *shape) {
    struct recurrent_shape own = *shape;
    const struct own_size sizes[] = {{layout->keys[0], &own.groups, MAX_HEAD_SIZE},
                                     {layout->keys[1], &own.heads, MAX_HEAD_SIZE},
                                     {layout->keys[2], &own.value_size, MAX_HEAD_SIZE}};
    const char *module;
    bool is_absent;
    TRY(uneven_section(&is_absent, builder, &recurrent_kind, sizes, COUNT_OF(sizes)));
    TRY(within_entry(builder,
                     config_divides(layout->keys[0], own.groups, layout->keys[1], own.heads)));
    if (is_absent)
        return PARE_OK;
    TRY(ARENA_PRINTF(&builder->model->arena, module, "%s.%s", layer, layout->module));
    struct recurrent_block *self = builder_add_block(builder, &recurrent_kind, module);
    if (!self)
        return PARE_NO_MEMORY;
    self->layout = layout;
    self->shape = own;
    declare(self);
    TRY(read_linears(builder, self));
    TRY(read_vectors(builder, self));
    if (layout == &split_delta_layout && own.groups > 1 && own.groups < own.heads)
        block_writer(&self->block)->stored.gguf_run = own.value_size;
    return builder_norm(builder, &self->vectors[NORM], layer, layout->norm, self->block.width);
}

const struct recurrent_shape *recurrent_shape_of(const struct block *block) {
    return &self_of(block)->shape;
}
