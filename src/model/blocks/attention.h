/* Causal self-attention with rotary positions and grouped keys. */
#ifndef PARE_MODEL_BLOCKS_ATTENTION_H
#define PARE_MODEL_BLOCKS_ATTENTION_H

#include "model/builder.h"
#include "model/rope.h"

struct attention_shape {
    size_t heads, kv_heads, head_size;
    size_t window; /* 0 for none */
    struct rope rope;
    bool qkv_bias, output_bias;
    bool head_norms; /* on each head's queries and keys */
    bool is_gated;   /* each head's queries are followed by as many gates for its output */
    float scale;     /* 0 for one over the root of the head size */
};

/* The first two and the last are within the layer, and the rest within `module`. */
struct attention_names {
    const char *norm, *module;
    const char *linears[4]; /* queries, keys, values, output */
    const char *query_norm, *key_norm;
    const char *output_norm; /* may be NULL */
};

extern const struct block_kind attention_kind;

pare_status attention_check(const struct attention_shape *shape);

pare_status add_attention(struct builder *builder, const char *layer,
                          const struct attention_names *names, const struct attention_shape *shape);

/* `block` must have come from add_attention. */
const struct attention_shape *attention_shape_of(const struct block *block);

#endif
