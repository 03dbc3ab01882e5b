/* The keys of experts, recurrent blocks and Gemma's attention, as a config has them. */
#include "checkpoint/gguf/derivation.h"
#include "checkpoint/gguf/keys.h"

static pare_status agree(size_t *shared, size_t own) {
    if (own && *shared && own != *shared)
        return fail(PARE_UNSUPPORTED, "its layers of one kind differ in size");
    *shared = own ? own : *shared;
    return PARE_OK;
}

pare_status derive_pattern(const struct derivation *d, size_t layers, size_t *heads) {
    char pattern[MOST_LAYERS + 1] = {0};
    struct gguf_layer shared = {0};
    for (size_t i = 0; i < layers; i++) {
        struct gguf_layer own;
        TRY(read_layer_size(d, "attention.head_count", i, &own.heads));
        TRY(read_layer_size(d, "attention.head_count_kv", i, &own.kv_heads));
        TRY(read_layer_size(d, "feed_forward_length", i, &own.inner));
        pattern[i] = "M*-E"[own.inner ? 2 + d->architecture->has_experts : own.kv_heads != 0];
        TRY(agree(&shared.heads, own.heads));
        TRY(agree(&shared.kv_heads, own.kv_heads));
        TRY(agree(&shared.inner, own.inner));
    }
    TRY(put_size(d, "num_attention_heads", *heads = size_max(shared.heads, 1)));
    TRY(put_size(d, "num_key_value_heads", size_max(shared.kv_heads, 1)));
    TRY(put_size(d, "intermediate_size", size_max(shared.inner, 1)));
    return json_put(d->config, "hybrid_override_pattern", json_string(pattern));
}

static pare_status derive_nemotron_experts(const struct derivation *d) {
    double scale = json_number_value(json_field(d->keys, "expert_weights_scale"));
    TRY(carry_size(d, "n_routed_experts", "expert_count", &(size_t){0}));
    TRY(carry_size(d, "moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length",
                   &(size_t){0}));
    TRY(carry_size(d, "n_group", "expert_group_count", &(size_t){1}));
    TRY(carry_size(d, "topk_group", "expert_group_used_count", &(size_t){1}));
    TRY(json_put(d->config, "routed_scaling_factor", json_real(scale == 0 ? 1 : scale)));
    return json_put(d->config, "norm_topk_prob",
                    json_boolean(json_is_true(json_field(d->keys, "expert_weights_norm"))));
}

static pare_status derive_experts(const struct derivation *d) {
    TRY(carry_size(d, "num_experts_per_tok", "expert_used_count", &(size_t){0}));
    if (strcmp(d->architecture->family, "mixtral") == 0)
        return carry_size(d, "num_local_experts", "expert_count", &(size_t){0});
    TRY(carry_size(d, "moe_intermediate_size", "expert_feed_forward_length", &(size_t){0}));
    if (d->architecture->mixer == MAMBA_TOO)
        return derive_nemotron_experts(d);
    if (d->architecture->mixer == DELTA_TOO)
        TRY(carry_size(d, "shared_expert_intermediate_size", "expert_shared_feed_forward_length",
                       &(size_t){0}));
    TRY(json_put(d->config, "norm_topk_prob", json_true()));
    return carry_size(d, "num_experts", "expert_count", &(size_t){0});
}

static pare_status derive_recurrence(const struct derivation *d) {
    struct geometry *g = &d->source->geometry;
    bool is_mamba = d->architecture->mixer == MAMBA_TOO;
    size_t inner = 0;
    TRY(carry_size(d, is_mamba ? "n_groups" : "linear_num_key_heads", "ssm.group_count",
                   &g->groups));
    TRY(carry_size(d, is_mamba ? "mamba_num_heads" : "linear_num_value_heads", "ssm.time_step_rank",
                   &g->heads));
    TRY(carry_size(d, is_mamba ? "ssm_state_size" : "linear_key_head_dim", "ssm.state_size",
                   &g->key_size));
    TRY(carry_size(d, is_mamba ? "conv_kernel" : "linear_conv_kernel_dim", "ssm.conv_kernel",
                   &g->taps));
    TRY(read_size(d, "ssm.inner_size", &inner));
    if (g->heads % g->groups || inner % g->heads || (!is_mamba && inner / g->heads != g->key_size))
        return fail(PARE_BAD_INPUT, "its ssm sizes do not fit together");
    TRY(put_size(d, is_mamba ? "mamba_head_dim" : "linear_value_head_dim", inner / g->heads));
    /* llama.cpp has no least step, but transformers takes its logarithm. */
    return is_mamba
               ? json_put(d->config, "time_step_min", json_real(1e-20))
               : carry_size(d, "full_attention_interval", "full_attention_interval", &(size_t){4});
}

static pare_status derive_gemma(const struct derivation *d, size_t layers, size_t heads) {
    const struct geometry *g = &d->source->geometry;
    double theta = 10000;
    json_object_del(d->config, "hidden_act");
    TRY(put_size(d, "query_pre_attn_scalar",
                 gemma_query_divisor(layers, g->width, heads, g->head_size)));
    if (json_number_value(json_field(d->keys, "final_logit_softcapping")) != 0)
        return fail(PARE_UNSUPPORTED, "final_logit_softcapping is not supported");
    if (json_number_value(json_field(d->keys, "attention.sliding_window")) == 0)
        return put_size(d, "sliding_window_pattern", 1);
    TRY(read_positive(d, "rope.freq_base_swa", &theta));
    TRY(json_put(d->config, "rope_local_base_freq", json_real(theta)));
    TRY(carry_size(d, "sliding_window", "attention.sliding_window", &(size_t){0}));
    return carry_size(d, "sliding_window_pattern", "attention.sliding_window_pattern",
                      &(size_t){6});
}

pare_status derive_blocks(const struct derivation *d, size_t layers, size_t heads) {
    if (d->architecture->has_experts)
        TRY(derive_experts(d));
    if (d->architecture->mixer == SLIDING_TOO)
        return derive_gemma(d, layers, heads);
    if (json_field(d->keys, "attention.recurrent_layers"))
        return fail(PARE_UNSUPPORTED, "a list of recurrent layers is not supported");
    return d->architecture->mixer ? derive_recurrence(d) : PARE_OK;
}
