/* Mixtral and Qwen's mixtures of experts, and Qwen's hybrids with Gated DeltaNet. */
#include "backend/recurrence.h"
#include "model/config.h"
#include "model/families/transformer.h"

static const struct moe_names mixtral_names = {
    {"post_attention_layernorm", "block_sparse_moe", .linears = {"w1", "w3", "w2"}},
    .keys = {"num_local_experts", "intermediate_size"}};
static const struct moe_names qwen_names = {
    {"post_attention_layernorm", "mlp", .linears = {"gate_proj", "up_proj", "down_proj"}},
    .keys = {"num_experts", "moe_intermediate_size"}};
static const struct moe_names hybrid_names = {
    {"post_attention_layernorm", "mlp", .linears = {"gate_proj", "up_proj", "down_proj"}},
    {"num_experts", "moe_intermediate_size", "shared_expert_intermediate_size"},
    "shared_expert",
    .shared_gate = "shared_expert_gate"};

static pare_status read_router(struct transformer *t, const json_t *config, bool normalizes) {
    struct router *router = &t->moe.router;
    *router = (struct router){.normalizes = normalizes, .scale = 1};
    TRY(config_size(config, CONFIG_KEY(config, "num_local_experts", "num_experts"),
                    &router->experts));
    TRY(config_size(config, "num_experts_per_tok", &router->picks));
    t->sparse_period = 1;
    return moe_check(&t->moe);
}

static pare_status read_mixtral(struct transformer *t, struct builder *builder) {
    TRY(config_size(builder->config, "intermediate_size", &t->moe.expert.inner));
    return read_router(t, builder->config, true);
}

static pare_status read_qwen_experts(struct transformer *t, const json_t *config, bool normalizes) {
    TRY(config_size(config, "moe_intermediate_size", &t->moe.expert.inner));
    if (t->traits->moe_names->shared)
        TRY(config_size(config, "shared_expert_intermediate_size", &t->moe.shared.inner));
    return read_router(t, config, normalizes);
}

/* The keys that Qwen3.5 no longer reads. */
static pare_status read_sparse_layers(struct transformer *t, const json_t *config) {
    t->dense_layers = json_field(config, "mlp_only_layers");
    TRY(config_flag(config, "norm_topk_prob", &t->moe.router.normalizes));
    return config_size(config, "decoder_sparse_step", &t->sparse_period);
}

static pare_status read_qwen3_moe(struct transformer *t, struct builder *builder) {
    TRY(read_qwen_experts(t, builder->config, false));
    return read_sparse_layers(t, builder->config);
}

static pare_status read_hybrid(struct transformer *t, struct builder *builder) {
    const json_t *config = builder->config;
    struct recurrent_shape *shape = &t->recurrent;
    *shape = (struct recurrent_shape){32, 16, 128, 128, .taps = 4};
    builder->norm_offset = 1;
    t->attention.is_gated = true;
    TRY(config_integer(config, "linear_num_value_heads", &shape->heads, 1, MAX_HEAD_SIZE));
    TRY(config_integer(config, "linear_num_key_heads", &shape->groups, 1, MAX_HEAD_SIZE));
    TRY(config_integer(config, "linear_key_head_dim", &shape->key_size, 1, MAX_HEAD_SIZE));
    TRY(config_integer(config, "linear_value_head_dim", &shape->value_size, 1, MAX_HEAD_SIZE));
    TRY(config_integer(config, "linear_conv_kernel_dim", &shape->taps, 1, MOST_TAPS));
    return config_divides("linear_num_key_heads", shape->groups, "linear_num_value_heads",
                          shape->heads);
}

static pare_status read_sparse_hybrid(struct transformer *t, struct builder *builder) {
    TRY(read_hybrid(t, builder));
    return read_qwen_experts(t, builder->config, true);
}

static pare_status read_qwen3_next(struct transformer *t, struct builder *builder) {
    TRY(read_sparse_hybrid(t, builder));
    return read_sparse_layers(t, builder->config);
}

static const struct transformer_traits mixtral = {.windows = STATED_WINDOWS,
                                                  .context = 131072,
                                                  .kv_heads = 8,
                                                  .epsilon = 1e-5,
                                                  .rope = {.theta = 1e6},
                                                  .moe_names = &mixtral_names,
                                                  .read_own = read_mixtral};
static const struct transformer_traits qwen3_moe = {.windows = ASKED_WINDOWS,
                                                    .reads_attention_bias = true,
                                                    .head_norms = true,
                                                    .context = 32768,
                                                    .kv_heads = 4,
                                                    .moe_names = &qwen_names,
                                                    .read_own = read_qwen3_moe};

#define HYBRID_TRAITS                                                                              \
    .reads_attention_bias = true, .head_norms = true, .context = 32768, .head_size = 256,          \
    .rope = {.share = 0.25}, .period_key = "full_attention_interval", .period = 4

static const struct transformer_traits qwen3_next = {
    HYBRID_TRAITS, .kv_heads = 2, .moe_names = &hybrid_names,
    .recurrent_layout = &interleaved_delta_layout, .read_own = read_qwen3_next};
static const struct transformer_traits qwen3_5 = {
    HYBRID_TRAITS, .kv_heads = 4, .recurrent_layout = &split_delta_layout, .read_own = read_hybrid};
static const struct transformer_traits qwen3_5_moe = {
    HYBRID_TRAITS, .kv_heads = 2, .moe_names = &hybrid_names,
    .recurrent_layout = &split_delta_layout, .read_own = read_sparse_hybrid};

#define FAMILY(type, traits)                                                                       \
    { type, transformer_build, &(traits), transformer_restate, true }

const struct family mixtral_family = FAMILY("mixtral", mixtral);
const struct family qwen3_moe_family = FAMILY("qwen3_moe", qwen3_moe);
const struct family qwen3_next_family = FAMILY("qwen3_next", qwen3_next);
const struct family qwen3_5_family = FAMILY("qwen3_5_text", qwen3_5);
const struct family qwen3_5_moe_family = FAMILY("qwen3_5_moe_text", qwen3_5_moe);
