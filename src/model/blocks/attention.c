#include "model/blocks/attention.h"

#include <math.h>

#include "backend/fitting.h"
#include "backend/training.h"
#include "model/config.h"
#include "model/narrowing.h"
#include "model/uneven.h"

enum {
    QUERY,
    KEY,
    VALUE,
    OUTPUT,
    LINEARS
};

enum {
    NORM,
    QUERY_NORM,
    KEY_NORM,
    OUTPUT_NORM,
    VECTORS
};

struct attention_block {
    struct block block;
    struct attention_shape shape;
    bool has_output_norm;
    struct linear linears[LINEARS];
    struct vector vectors[VECTORS];
};

const struct attention_shape *attention_shape_of(const struct block *block) {
    return &((const struct attention_block *)block)->shape;
}

static size_t query_width(const struct attention_shape *shape) {
    return shape->heads * shape->head_size;
}

static size_t key_width(const struct attention_shape *shape) {
    return shape->kv_heads * shape->head_size;
}

/* For each token. Ranks that outnumber the key heads each get a copy of one. */
static size_t key_room(const struct block *block) {
    const struct attention_shape *shape = attention_shape_of(block);
    return size_max(shape->kv_heads, block_context_ranks(block)) * shape->head_size;
}

static size_t gate_width(const struct attention_shape *shape) {
    return shape->is_gated ? query_width(shape) : 0;
}

/* Both begin with room for the normed input, and then for the queries with their gates. */
static size_t scratch_floats(const struct block *block, size_t tokens) {
    const struct attention_shape *shape = attention_shape_of(block);
    return tokens *
           (block->width + 2 * query_width(shape) + 2 * key_room(block) + 3 * gate_width(shape));
}

static size_t backward_floats(const struct block *block, size_t tokens) {
    const struct attention_shape *shape = attention_shape_of(block);
    return tokens * 2 * (block->width + query_width(shape) + key_room(block) + gate_width(shape));
}

static size_t kept_floats(const struct block *block, size_t tokens) {
    const struct attention_shape *shape = attention_shape_of(block);
    size_t both = query_width(shape) + key_room(block);
    return tokens * ((shape->head_norms ? 3 : 2) * both + shape->heads + gate_width(shape) +
                     (block->output_norm ? block->width : 0));
}

/* Queries or keys. */
struct heads {
    float *projected,
        *positioned; /* the same, unless a norm lies between and training needs both */
    size_t count;
    const struct vector *gains;
};

struct tensors {
    float *normed;
    struct heads queries, keys;
    float *paired, *gates; /* the first is scratch; only in a gated block */
    float *values, *mixed, *log_sums;
    float *output; /* before its norm */
};

static struct tensors lay_out(const struct attention_block *self, const struct pass *pass) {
    const struct attention_shape *shape = &self->shape;
    size_t queries = pass->tokens * query_width(shape),
           keys = pass->tokens * key_room(&self->block);
    size_t gates = pass->tokens * gate_width(shape), stream = pass->tokens * self->block.width;
    float *room = pass->kept ? pass->kept : pass->scratch + stream + 2 * gates;
    struct tensors t = {
        .normed = pass->scratch,
        .paired = pass->scratch + stream,
        .queries = {.count = shape->heads, .gains = &self->vectors[QUERY_NORM]},
        .keys = {.count = shape->kv_heads, .gains = &self->vectors[KEY_NORM]},
    };
    t.queries.projected = t.queries.positioned = take_floats(&room, queries);
    t.keys.projected = t.keys.positioned = take_floats(&room, keys);
    t.values = take_floats(&room, keys);
    t.gates = take_floats(&room, gates);
    t.mixed = take_floats(&room, queries);
    t.output = pass->kept && self->has_output_norm ? take_floats(&room, stream) : NULL;
    if (pass->kept && shape->head_norms) {
        t.queries.projected = take_floats(&room, queries);
        t.keys.projected = take_floats(&room, keys);
    }
    t.log_sums = pass->kept ? room : NULL;
    return t;
}

static pare_status rotate(const struct attention_shape *shape, const struct pass *pass,
                          float *values, size_t heads, bool backward) {
    if (!shape->rope.pairs)
        return PARE_OK;
    return RUN(pass->backend, rotate,
               &(struct rotation){values, pass->tokens, heads, shape->head_size, pass->positions,
                                  shape->rope.frequencies, shape->rope.gain, backward,
                                  shape->rope.pairs});
}

/* Normalizes queries or keys, if the block does, and gives them their positions. */
static pare_status position_heads(const struct attention_block *self, const struct pass *pass,
                                  struct heads heads) {
    if (self->shape.head_norms)
        TRY(RUN(pass->backend, rms_norm, heads.positioned, heads.projected,
                pass->tokens * heads.count, block_norm(&self->block, heads.gains)));
    return rotate(&self->shape, pass, heads.positioned, heads.count, false);
}

static pare_status position_heads_backward(const struct attention_block *self,
                                           const struct pass *pass, struct heads heads,
                                           float *gradient) {
    TRY(rotate(&self->shape, pass, gradient, heads.count, true));
    if (!self->shape.head_norms)
        return PARE_OK;
    return RUN(pass->backend, rms_norm_backward,
               &(struct norm_gradients){gradient, heads.gains->gradient, gradient, heads.projected,
                                        pass->tokens * heads.count,
                                        .norm = block_norm(&self->block, heads.gains)});
}

/* From the projection to the queries and the gates, or back. */
static pare_status part_gates(const struct attention_shape *shape, const struct pass *pass,
                              const struct tensors *t, float *queries, bool back) {
    size_t rows = pass->tokens * shape->heads, size = shape->head_size;
    for (size_t i = 0; shape->is_gated && i < 2; i++) {
        float *own = i ? t->gates : queries, *paired = t->paired + i * size;
        TRY(RUN(pass->backend, rearrange,
                back ? &(struct rearrangement){paired, own, rows, size, .to_stride = 2 * size}
                     : &(struct rearrangement){own, paired, rows, size, .from_stride = 2 * size}));
    }
    return PARE_OK;
}

/* Gives the input of the last linear. */
static pare_status apply_gates(const float **input, const struct attention_shape *shape,
                               const struct pass *pass, const struct tensors *t) {
    *input = shape->is_gated ? t->paired : t->mixed;
    return shape->is_gated ? RUN(pass->backend, activate, ACTIVATION_SIGMOID, t->paired, t->gates,
                                 t->mixed, pass->tokens * query_width(shape))
                           : PARE_OK;
}

/* `outer` comes as the gradient after the gates. Their own takes their place, and that before them
 * is left in t->paired. */
static pare_status gates_backward(float **outer, const struct attention_shape *shape,
                                  const struct pass *pass, const struct tensors *t) {
    size_t width = gate_width(shape);
    const float *after = *outer;
    if (!width)
        return PARE_OK;
    *outer = t->paired;
    TRY(RUN(pass->backend, copy_rows,
            &(struct row_copy){t->paired, t->mixed, NULL, NULL, pass->tokens, width}));
    return RUN(pass->backend, activate_backward, ACTIVATION_SIGMOID, t->gates, t->paired, after,
               pass->tokens * width);
}

/* Adds the pass's keys or values to those of the cache, and points *values at the cache. */
static pare_status remember(const struct pass *pass, float *cache, float **values, size_t width) {
    struct row_copy copy = {cache, *values, pass->slots, NULL, pass->tokens, width};
    *values = cache;
    return RUN(pass->backend, copy_rows, &copy);
}

static pare_status fork_cache(const struct block *block, const struct pass *pass, size_t to,
                              size_t from, size_t count) {
    size_t width = key_width(&((const struct attention_block *)block)->shape);
    for (size_t half = 0; half < 2; half++) {
        float *cache = pass->cache + half * pass->cache_slots * width;
        TRY(RUN(pass->backend, copy_rows,
                &(struct row_copy){cache + to * width, cache + from * width, NULL, NULL, count,
                                   width}));
    }
    return PARE_OK;
}

/* For queries, or what has their shape. */
static pare_status swap_queries(const struct block *block, const struct pass *pass, float *values,
                                bool to_heads) {
    const struct attention_shape *shape = attention_shape_of(block);
    return block_swap(block, (struct swap){values, pass->tokens, shape->heads, shape->head_size},
                      to_heads);
}

static pare_status swap_inputs(const struct block *block, const struct pass *pass,
                               float *const tensors[3], bool to_heads) {
    const struct attention_shape *shape = attention_shape_of(block);
    TRY(swap_queries(block, pass, tensors[QUERY], to_heads));
    for (size_t i = KEY; i <= VALUE; i++)
        TRY(block_swap(block,
                       (struct swap){tensors[i], pass->tokens, shape->kv_heads, shape->head_size},
                       to_heads));
    return PARE_OK;
}

static struct attention attention_of(const struct block *block, const struct pass *pass,
                                     const struct tensors *t) {
    const struct attention_shape *shape = attention_shape_of(block);
    return (struct attention){
        .output = t->mixed,
        .queries = t->queries.positioned,
        .keys = t->keys.positioned,
        .values = t->values,
        .heads = shape->heads / block_context_ranks(block),
        .kv_heads = divide_up(shape->kv_heads, block_context_ranks(block)),
        .head_size = shape->head_size,
        .window = shape->window,
        .scale = shape->scale > 0 ? shape->scale : 1 / sqrtf((float)shape->head_size),
        .segments = pass->segments,
        .segment_count = pass->segment_count,
        .log_sums = t->log_sums,
        .is_invariant = pass->is_invariant,
    };
}

static pare_status forward(const struct block *block, const struct pass *pass) {
    const struct attention_block *self = (const struct attention_block *)block;
    size_t tokens = pass->tokens, width = key_width(&self->shape);
    struct tensors t = lay_out(self, pass);
    TRY(block_normalize(block, pass, &self->vectors[NORM], t.normed));
    TRY(linear_project(pass->backend, pass->observer,
                       &(struct projection){&self->linears[QUERY],
                                            3,
                                            {self->shape.is_gated ? t.paired : t.queries.projected,
                                             t.keys.projected, t.values},
                                            t.normed,
                                            tokens,
                                            false}));
    TRY(part_gates(&self->shape, pass, &t, t.queries.projected, false));
    TRY(position_heads(self, pass, t.queries));
    TRY(position_heads(self, pass, t.keys));
    TRY(linear_round_cached(pass->backend, pass->observer, &self->linears[KEY], t.keys.positioned,
                            tokens));
    TRY(linear_round_cached(pass->backend, pass->observer, &self->linears[VALUE], t.values,
                            tokens));
    if (pass->cache) {
        TRY(remember(pass, pass->cache, &t.keys.positioned, width));
        TRY(remember(pass, pass->cache + pass->cache_slots * width, &t.values, width));
    }
    struct attention attention = attention_of(block, pass, &t);
    TRY(swap_inputs(block, pass, (float *[]){t.queries.positioned, t.keys.positioned, t.values},
                    true));
    TRY(RUN(pass->backend, attend, &attention));
    TRY(swap_queries(block, pass, t.mixed, false));
    if (!block_must_write(block, pass))
        return PARE_OK;
    const float *input;
    TRY(apply_gates(&input, &self->shape, pass, &t));
    return block_write(block, pass, input, t.output, t.normed);
}

static pare_status backward(const struct block *block, const struct pass *pass, float *gradient) {
    const struct attention_block *self = (const struct attention_block *)block;
    size_t tokens = pass->tokens;
    struct tensors t = lay_out(self, pass);
    struct attention attention = attention_of(block, pass, &t);
    /* These are all gradients. */
    float *room = t.paired + 2 * tokens * gate_width(&self->shape);
    float *normed = take_floats(&room, tokens * block->width);
    float *mixed = take_floats(&room, tokens * query_width(&self->shape));
    float *queries = take_floats(&room, tokens * query_width(&self->shape));
    float *keys = take_floats(&room, tokens * key_room(block)), *values = room;

    const float *input;
    TRY(apply_gates(&input, &self->shape, pass, &t));
    TRY(block_write_backward(block, pass, gradient, input, t.output, mixed));
    TRY(gates_backward(&mixed, &self->shape, pass, &t));
    TRY(swap_queries(block, pass, t.mixed, true));
    TRY(swap_queries(block, pass, mixed, true));
    TRY(RUN(pass->backend, attend_backward,
            &(struct attention_gradients){&attention, mixed, queries, keys, values}));
    TRY(swap_inputs(block, pass, (float *[]){queries, keys, values}, false));
    TRY(position_heads_backward(self, pass, t.queries, queries));
    TRY(position_heads_backward(self, pass, t.keys, keys));
    TRY(part_gates(&self->shape, pass, &t, queries, true));
    TRY(block_normalize(block, pass, &self->vectors[NORM], t.normed));
    TRY(linear_backward(
        pass->backend, pass->observer,
        &(struct back_projection){&self->linears[QUERY],
                                  3,
                                  {self->shape.is_gated ? t.paired : queries, keys, values},
                                  t.normed,
                                  tokens,
                                  .input_gradient = normed}));
    return block_normalize_backward(block, pass, &self->vectors[NORM], normed, gradient);
}

/* Fills in all that follows from the shape. */
static void declare(struct attention_block *self) {
    const struct attention_shape *shape = &self->shape;
    self->block.linears = self->linears;
    self->block.linear_count = LINEARS;
    self->block.vectors = self->vectors;
    self->block.vector_count = self->has_output_norm ? VECTORS : OUTPUT_NORM;
    self->block.output_norm = self->has_output_norm ? &self->vectors[OUTPUT_NORM] : NULL;
    self->block.cache_floats = 2 * key_width(shape);
    self->block.junctions[0] =
        (struct junction){&self->linears[QUERY], 3, .gains = &self->vectors[NORM]};
    self->block.junctions[1] =
        (struct junction){&self->linears[OUTPUT], 1, .source = &self->linears[VALUE],
                          .span = shape->head_size, .repeats = shape->heads / shape->kv_heads};
    self->block.junction_count = shape->is_gated ? 1 : 2; /* gates would have to follow a fold */
    self->block.axes[0] =
        (struct axis){"num_key_value_heads", "num_query_groups", shape->kv_heads, 1, .step = 1};
    self->block.axes[1] = (struct axis){"num_attention_heads", "num_attention_heads",
                                        shape->heads / shape->kv_heads, shape->kv_heads, .step = 1};
    self->block.axis_count = 2;
}

static pare_status narrow(struct block *copy, struct narrowing *narrowing) {
    struct attention_block *self = (struct attention_block *)copy;
    struct attention_shape *shape = &self->shape;
    size_t size = shape->head_size, old_group = query_width(shape) / shape->kv_heads;
    shape->kv_heads = narrowing->sizes[0];
    shape->heads = narrowing->sizes[0] * narrowing->sizes[1];
    declare(self);
    struct selection *rows = narrowing->rows;
    TRY(selection_units(&rows[QUERY], narrowing->inner, size, size, narrowing->arena));
    TRY(selection_expand(&rows[QUERY], shape->is_gated ? 2 * size : size, narrowing->arena));
    TRY(selection_units(&rows[KEY], narrowing->inner, narrowing->sizes[1] * size, old_group,
                        narrowing->arena));
    TRY(selection_expand(&rows[KEY], size, narrowing->arena));
    rows[VALUE] = rows[KEY];
    return PARE_OK;
}

const struct block_kind attention_kind = {
    .section = "attention",
    .bytes = sizeof(struct attention_block),
    .scratch_floats = scratch_floats,
    .forward = forward,
    .kept_floats = kept_floats,
    .backward_floats = backward_floats,
    .backward = backward,
    .fork = fork_cache,
    .narrow = narrow,
};

static pare_status add_sized(struct builder *builder, const char *layer,
                             const struct attention_names *names,
                             const struct attention_shape *shape) {
    const char *module;
    TRY(ARENA_PRINTF(&builder->model->arena, module, "%s.%s", layer, names->module));
    struct attention_block *self = builder_add_block(builder, &attention_kind, module);
    if (!self)
        return PARE_NO_MEMORY;
    self->shape = *shape;
    self->has_output_norm = names->output_norm;
    declare(self);

    size_t width = self->block.width;
    const struct linear_shape shapes[LINEARS] = {
        [QUERY] = {query_width(shape) + gate_width(shape), width, shape->qkv_bias, false,
                   ROLE_PLAIN},
        [KEY] = {key_width(shape), width, shape->qkv_bias, true, ROLE_KEYS},
        [VALUE] = {key_width(shape), width, shape->qkv_bias, true, ROLE_VALUES},
        [OUTPUT] = {width, query_width(shape), shape->output_bias, false, ROLE_PLAIN},
    };
    for (size_t i = 0; i < LINEARS; i++)
        TRY(builder_linear(builder, &self->linears[i], module, names->linears[i], shapes[i]));
    if (shape->head_norms) {
        TRY(builder_norm(builder, &self->vectors[QUERY_NORM], module, names->query_norm,
                         shape->head_size));
        TRY(builder_norm(builder, &self->vectors[KEY_NORM], module, names->key_norm,
                         shape->head_size));
    }
    if (names->output_norm)
        TRY(builder_norm(builder, &self->vectors[OUTPUT_NORM], layer, names->output_norm, width));
    return builder_norm(builder, &self->vectors[NORM], layer, names->norm, width);
}

pare_status attention_check(const struct attention_shape *shape) {
    return config_divides("num_key_value_heads", shape->kv_heads, "num_attention_heads",
                          shape->heads);
}

pare_status add_attention(struct builder *builder, const char *layer,
                          const struct attention_names *names,
                          const struct attention_shape *shape) {
    struct attention_shape own = *shape;
    const struct own_size sizes[] = {{"num_attention_heads", &own.heads, CONFIG_MAX_SIZE},
                                     {"num_key_value_heads", &own.kv_heads, CONFIG_MAX_SIZE}};
    bool is_absent;
    TRY(uneven_section(&is_absent, builder, &attention_kind, sizes, COUNT_OF(sizes)));
    TRY(within_entry(builder, attention_check(&own)));
    return is_absent ? PARE_OK : add_sized(builder, layer, names, &own);
}
