/* Llama, and the families that differ from it only in biases, norms and windows. */
#include "model/families/transformer.h"

static const struct transformer_traits llama = {.reads_attention_bias = true,
                                                .reads_mlp_bias = true,
                                                .heads_divide_width = true,
                                                .may_be_mistral = true,
                                                .context = 2048};
static const struct transformer_traits mistral = {
    .windows = ALL_WINDOWS, .context = 131072, .kv_heads = 8};
static const struct transformer_traits qwen2 = {.windows = LATE_WINDOWS,
                                                .qkv_bias = true,
                                                .heads_fill_width = true,
                                                .context = 32768,
                                                .kv_heads = 32};
static const struct transformer_traits qwen3 = {.windows = LATE_WINDOWS,
                                                .reads_attention_bias = true,
                                                .head_norms = true,
                                                .context = 32768,
                                                .kv_heads = 32,
                                                .head_size = 128};

#define FAMILY(type, traits)                                                                       \
    { type, transformer_build, &(traits), .restate = transformer_restate }

const struct family llama_family = FAMILY("llama", llama);
const struct family mistral_family = FAMILY("mistral", mistral);
const struct family ministral_family = FAMILY("ministral", mistral);
const struct family qwen2_family = FAMILY("qwen2", qwen2);
const struct family qwen3_family = FAMILY("qwen3", qwen3);
