#include "model/blocks/attention.h"

#include <math.h>

#include "backend/training.h"
#include "model/narrowing.h"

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
    VECTORS
};

struct attention_block {
    struct block block;
    struct attention_shape shape;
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

static size_t scratch_floats(const struct block *block, size_t tokens) {
    const struct attention_shape *shape = &((const struct attention_block *)block)->shape;
    return tokens *
           (size_max(block->width, query_width(shape)) + query_width(shape) + 2 * key_width(shape));
}

static size_t kept_floats(const struct block *block, size_t tokens) {
    const struct attention_shape *shape = &((const struct attention_block *)block)->shape;
    size_t both = query_width(shape) + key_width(shape);
    return tokens * ((shape->head_norms ? 3 : 2) * both + shape->heads);
}

static size_t backward_floats(const struct block *block, size_t tokens) {
    const struct attention_shape *shape = &((const struct attention_block *)block)->shape;
    return tokens * 2 * (block->width + query_width(shape) + key_width(shape));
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
    float *values, *mixed, *log_sums;
};

static struct tensors lay_out(const struct attention_block *self, const struct pass *pass) {
    const struct attention_shape *shape = &self->shape;
    size_t queries = pass->tokens * query_width(shape), keys = pass->tokens * key_width(shape);
    float *room = pass->kept ? pass->kept
                             : pass->scratch + size_max(pass->tokens * self->block.width, queries);
    struct tensors t = {
        .normed = pass->scratch,
        .queries = {.count = shape->heads, .gains = &self->vectors[QUERY_NORM]},
        .keys = {.count = shape->kv_heads, .gains = &self->vectors[KEY_NORM]},
    };
    t.queries.projected = t.queries.positioned = take_floats(&room, queries);
    t.keys.projected = t.keys.positioned = take_floats(&room, keys);
    t.values = take_floats(&room, keys);
    t.mixed = pass->kept ? take_floats(&room, queries) : t.normed;
    if (pass->kept && shape->head_norms) {
        t.queries.projected = take_floats(&room, queries);
        t.keys.projected = take_floats(&room, keys);
    }
    t.log_sums = pass->kept ? room : NULL;
    return t;
}

static pare_status rotate(const struct attention_shape *shape, const struct pass *pass,
                          float *values, size_t heads, bool backward) {
    return RUN(pass->backend, rotate,
               &(struct rotation){values, pass->tokens, heads, shape->head_size, pass->positions,
                                  shape->rope.frequencies, shape->rope.gain, backward});
}

/* Normalizes queries or keys, if the block does, and gives them their positions. */
static pare_status position_heads(const struct attention_block *self, const struct pass *pass,
                                  struct heads heads) {
    if (self->shape.head_norms)
        TRY(RUN(pass->backend, rms_norm, heads.positioned, heads.projected, heads.gains->device,
                pass->tokens * heads.count, self->shape.head_size, self->block.epsilon));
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
                                        heads.gains->device, pass->tokens * heads.count,
                                        self->shape.head_size, self->block.epsilon, false});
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

static struct attention attention_of(const struct attention_shape *shape, const struct pass *pass,
                                     const struct tensors *t) {
    return (struct attention){
        .output = t->mixed,
        .queries = t->queries.positioned,
        .keys = t->keys.positioned,
        .values = t->values,
        .heads = shape->heads,
        .kv_heads = shape->kv_heads,
        .head_size = shape->head_size,
        .window = shape->window,
        .scale = 1 / sqrtf((float)shape->head_size),
        .segments = pass->segments,
        .segment_count = pass->segment_count,
        .log_sums = t->log_sums,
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
                                            {t.queries.projected, t.keys.projected, t.values},
                                            t.normed,
                                            tokens,
                                            false}));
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
    struct attention attention = attention_of(&self->shape, pass, &t);
    TRY(RUN(pass->backend, attend, &attention));
    if (pass->replay && !pass->observer)
        return PARE_OK;
    return linear_project(pass->backend, pass->observer,
                          &(struct projection){&self->linears[OUTPUT],
                                               1,
                                               {pass->replay ? NULL : pass->residual},
                                               t.mixed,
                                               tokens,
                                               true});
}

static pare_status backward(const struct block *block, const struct pass *pass, float *gradient) {
    const struct attention_block *self = (const struct attention_block *)block;
    size_t tokens = pass->tokens;
    struct tensors t = lay_out(self, pass);
    struct attention attention = attention_of(&self->shape, pass, &t);
    /* These are all gradients. */
    float *room = t.normed + tokens * block->width;
    float *normed = take_floats(&room, tokens * block->width);
    float *mixed = take_floats(&room, tokens * query_width(&self->shape));
    float *queries = take_floats(&room, tokens * query_width(&self->shape));
    float *keys = take_floats(&room, tokens * key_width(&self->shape)), *values = room;

    TRY(linear_backward(
        pass->backend, pass->observer,
        &(struct back_projection){&self->linears[OUTPUT], 1, {gradient}, t.mixed, tokens, mixed}));
    TRY(RUN(pass->backend, attend_backward,
            &(struct attention_gradients){&attention, mixed, queries, keys, values}));
    TRY(position_heads_backward(self, pass, t.queries, queries));
    TRY(position_heads_backward(self, pass, t.keys, keys));
    TRY(block_normalize(block, pass, &self->vectors[NORM], t.normed));
    TRY(linear_backward(
        pass->backend, pass->observer,
        &(struct back_projection){
            &self->linears[QUERY], 3, {queries, keys, values}, t.normed, tokens, normed}));
    return block_normalize_backward(block, pass, &self->vectors[NORM], normed, gradient);
}

/* Fills in all that follows from the shape. */
static void declare(struct attention_block *self) {
    const struct attention_shape *shape = &self->shape;
    self->block.linears = self->linears;
    self->block.linear_count = LINEARS;
    self->block.vectors = self->vectors;
    self->block.vector_count = VECTORS;
    self->block.cache_floats = 2 * key_width(shape);
    self->block.junctions[0] =
        (struct junction){&self->linears[QUERY], 3, .gains = &self->vectors[NORM]};
    self->block.junctions[1] =
        (struct junction){&self->linears[OUTPUT], 1, .source = &self->linears[VALUE],
                          .span = shape->head_size, .repeats = shape->heads / shape->kv_heads};
    self->block.junction_count = 2;
    self->block.axes[0] = (struct axis){"num_key_value_heads", "num_query_groups", shape->kv_heads};
    self->block.axes[1] =
        (struct axis){"num_attention_heads", "num_attention_heads", shape->heads / shape->kv_heads};
    self->block.axis_count = 2;
}

static pare_status narrow(struct block *copy, struct narrowing *narrowing) {
    struct attention_block *self = (struct attention_block *)copy;
    struct attention_shape *shape = &self->shape;
    size_t size = shape->head_size, old_group = query_width(shape) / shape->kv_heads;
    shape->kv_heads = narrowing->sizes[0];
    shape->heads = narrowing->sizes[0] * narrowing->sizes[1];
    declare(self);
    const uint32_t *queries = narrowing->inner.places;
    uint32_t *keys = NULL;
    if (queries)
        TRY(ARENA_ALLOC(narrowing->arena, keys, key_width(shape)));
    for (size_t i = 0; keys && i < key_width(shape); i++) {
        size_t group = queries[i / size * narrowing->sizes[1] * size] / old_group;
        keys[i] = (uint32_t)(group * size + i % size);
    }
    narrowing->rows[QUERY] = narrowing->inner;
    narrowing->rows[KEY] = narrowing->rows[VALUE] = (struct selection){keys, key_width(shape)};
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

pare_status add_attention(struct builder *builder, const char *layer,
                          const struct attention_names *names,
                          const struct attention_shape *shape) {
    const char *module;
    TRY(ARENA_PRINTF(&builder->model->arena, module, "%s.%s", layer, names->module));
    struct attention_block *self = builder_add_block(builder, &attention_kind, module);
    if (!self)
        return PARE_NO_MEMORY;
    self->shape = *shape;
    declare(self);

    size_t width = self->block.width;
    const struct linear_shape shapes[LINEARS] = {
        [QUERY] = {query_width(shape), width, shape->qkv_bias, false, ROLE_PLAIN},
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
    return builder_norm(builder, &self->vectors[NORM], layer, names->norm, width);
}
