#include "model/blocks/attention.h"

#include <math.h>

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

/* Normalizes queries or keys, if the block does, and gives them their positions. */
static pare_status position_heads(const struct attention_block *self, const struct pass *pass,
                                  float *values, size_t heads, const struct vector *gains) {
    const struct attention_shape *shape = &self->shape;
    if (shape->head_norms)
        TRY(RUN(pass->backend, rms_norm, values, values, gains->device, pass->tokens * heads,
                shape->head_size, self->block.epsilon));
    return RUN(pass->backend, rotate,
               &(struct rotation){values, pass->tokens, heads, shape->head_size, pass->positions,
                                  shape->rope.frequencies, shape->rope.gain, false});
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

static pare_status forward(const struct block *block, const struct pass *pass) {
    const struct attention_block *self = (const struct attention_block *)block;
    const struct attention_shape *shape = &self->shape;
    size_t tokens = pass->tokens;
    float *scratch = pass->scratch;
    float *normed = take_floats(&scratch, tokens * size_max(block->width, query_width(shape)));
    float *queries = take_floats(&scratch, tokens * query_width(shape));
    float *keys = take_floats(&scratch, tokens * key_width(shape));
    float *values = take_floats(&scratch, tokens * key_width(shape));

    TRY(RUN(pass->backend, rms_norm, normed, pass->residual, self->vectors[NORM].device, tokens,
            block->width, block->epsilon));
    TRY(linear_project(
        pass->backend, pass->observer,
        &(struct projection){
            &self->linears[QUERY], 3, {queries, keys, values}, normed, tokens, false}));
    TRY(position_heads(self, pass, queries, shape->heads, &self->vectors[QUERY_NORM]));
    TRY(position_heads(self, pass, keys, shape->kv_heads, &self->vectors[KEY_NORM]));
    if (pass->cache) {
        TRY(remember(pass, pass->cache, &keys, key_width(shape)));
        TRY(remember(pass, pass->cache + pass->cache_slots * key_width(shape), &values,
                     key_width(shape)));
    }

    float *mixed = normed;
    struct attention attention = {
        .output = mixed,
        .queries = queries,
        .keys = keys,
        .values = values,
        .heads = shape->heads,
        .kv_heads = shape->kv_heads,
        .head_size = shape->head_size,
        .window = shape->window,
        .scale = 1 / sqrtf((float)shape->head_size),
        .segments = pass->segments,
        .segment_count = pass->segment_count,
    };
    TRY(RUN(pass->backend, attend, &attention));
    return linear_project(
        pass->backend, pass->observer,
        &(struct projection){&self->linears[OUTPUT], 1, {pass->residual}, mixed, tokens, true});
}

pare_status add_attention(struct builder *builder, const char *layer,
                          const struct attention_names *names,
                          const struct attention_shape *shape) {
    static const struct block_kind kind = {
        .scratch_floats = scratch_floats, .forward = forward, .fork = fork_cache};
    const char *module;
    TRY(ARENA_PRINTF(&builder->model->arena, module, "%s.%s", layer, names->module));
    struct attention_block *self = builder_add_block(builder, &kind, sizeof *self, module);
    if (!self)
        return PARE_NO_MEMORY;
    self->shape = *shape;
    self->block.linears = self->linears;
    self->block.linear_count = LINEARS;
    self->block.vectors = self->vectors;
    self->block.vector_count = VECTORS;
    self->block.cache_floats = 2 * key_width(shape);

    size_t width = self->block.width;
    const struct linear_shape shapes[LINEARS] = {
        [QUERY] = {query_width(shape), width, shape->qkv_bias, false},
        [KEY] = {key_width(shape), width, shape->qkv_bias, true},
        [VALUE] = {key_width(shape), width, shape->qkv_bias, true},
        [OUTPUT] = {width, query_width(shape), shape->output_bias, false},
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
