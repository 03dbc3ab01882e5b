#include "checkpoint/gguf/architectures.h"

#include <string.h>

#include "base/names.h"
#include "base/size.h"

#define AS_IS(module, stem)                                                                        \
    { module, stem, 0, ORDER_KEPT }
#define GAINS(module, stem)                                                                        \
    { module, stem, FORM_GAINS, ORDER_KEPT }
#define ROUTER(module)                                                                             \
    { module, "ffn_gate_inp", FORM_ROUTER, ORDER_KEPT }

static const struct spelling ends[] = {AS_IS("model.embed_tokens", EMBEDDING_STEM),
                                       GAINS("model.norm", "output_norm"),
                                       AS_IS("lm_head", HEAD_STEM),
                                       {0}};

static const struct spelling llama[] = {
    GAINS("input_layernorm", "attn_norm"),
    {"self_attn.q_proj", "attn_q", 0, ORDER_ROTATED},
    {"self_attn.k_proj", "attn_k", 0, ORDER_ROTATED},
    AS_IS("self_attn.v_proj", "attn_v"),
    AS_IS("self_attn.o_proj", "attn_output"),
    {"self_attn.q_norm", "attn_q_norm", FORM_GAINS | FORM_QUERIES, ORDER_KEPT},
    GAINS("self_attn.k_norm", "attn_k_norm"),
    GAINS("post_attention_layernorm", "ffn_norm"),
    AS_IS("mlp.gate_proj", "ffn_gate"),
    AS_IS("mlp.up_proj", "ffn_up"),
    AS_IS("mlp.down_proj", "ffn_down"),
    {0},
};

static const struct spelling gemma[] = {
    GAINS("post_attention_layernorm", "post_attention_norm"),
    GAINS("pre_feedforward_layernorm", "ffn_norm"),
    GAINS("post_feedforward_layernorm", "post_ffw_norm"),
    {0},
};

static const struct spelling mixtral[] = {
    ROUTER("block_sparse_moe.gate"),
    AS_IS("block_sparse_moe.experts.#.w1", "ffn_gate_exps"),
    AS_IS("block_sparse_moe.experts.#.w3", "ffn_up_exps"),
    AS_IS("block_sparse_moe.experts.#.w2", "ffn_down_exps"),
    {0},
};

static const struct spelling experts[] = {
    ROUTER("mlp.gate"),
    AS_IS("mlp.experts.#.gate_proj", "ffn_gate_exps"),
    AS_IS("mlp.experts.#.up_proj", "ffn_up_exps"),
    AS_IS("mlp.experts.#.down_proj", "ffn_down_exps"),
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp", FORM_ONE_ROW, ORDER_KEPT},
    AS_IS("mlp.shared_expert.gate_proj", "ffn_gate_shexp"),
    AS_IS("mlp.shared_expert.up_proj", "ffn_up_shexp"),
    AS_IS("mlp.shared_expert.down_proj", "ffn_down_shexp"),
    {0},
};

static const struct spelling delta[] = {
    GAINS("post_attention_layernorm", "post_attention_norm"),
    AS_IS("linear_attn.in_proj_qkvz", "ssm_in"),
    AS_IS("linear_attn.in_proj_ba", "ssm_ba"),
    {"linear_attn.in_proj_qkv", "attn_qkv", 0, ORDER_CONVOLVED},
    {"linear_attn.in_proj_z", "attn_gate", 0, ORDER_VALUES},
    {"linear_attn.in_proj_b", "ssm_beta", 0, ORDER_HEADS},
    {"linear_attn.in_proj_a", "ssm_alpha", 0, ORDER_HEADS},
    {"linear_attn.conv1d", "ssm_conv1d", FORM_TAPS, ORDER_CONVOLVED},
    {"linear_attn.dt_bias", "ssm_dt.bias", FORM_OWN_PART, ORDER_HEADS},
    {"linear_attn.A_log", "ssm_a", FORM_OWN_PART | FORM_RATES, ORDER_HEADS},
    AS_IS("linear_attn.norm", "ssm_norm"),
    {"linear_attn.out_proj", "ssm_out", 0, ORDER_VALUE_COLUMNS},
    {0},
};

static const struct spelling nemotron_ends[] = {AS_IS("backbone.embeddings", EMBEDDING_STEM),
                                                GAINS("backbone.norm_f", "output_norm"),
                                                AS_IS("lm_head", HEAD_STEM),
                                                {0}};

static const struct spelling nemotron[] = {
    GAINS("norm", "attn_norm"),
    AS_IS("mixer.q_proj", "attn_q"),
    AS_IS("mixer.k_proj", "attn_k"),
    AS_IS("mixer.v_proj", "attn_v"),
    AS_IS("mixer.o_proj", "attn_output"),
    AS_IS("mixer.up_proj", "ffn_up"),
    AS_IS("mixer.down_proj", "ffn_down"),
    AS_IS("mixer.in_proj", "ssm_in"),
    {"mixer.conv1d.bias", "ssm_conv1d.bias", FORM_OWN_PART, ORDER_KEPT},
    {"mixer.conv1d", "ssm_conv1d", FORM_TAPS, ORDER_KEPT},
    {"mixer.dt_bias", "ssm_dt.bias", FORM_OWN_PART, ORDER_KEPT},
    {"mixer.A_log", "ssm_a", FORM_OWN_PART | FORM_RATES | FORM_COLUMN, ORDER_KEPT},
    {"mixer.D", "ssm_d", FORM_OWN_PART | FORM_COLUMN, ORDER_KEPT},
    {"mixer.norm", "ssm_norm", FORM_GROUPS, ORDER_KEPT},
    AS_IS("mixer.out_proj", "ssm_out"),
    {"mixer.gate.e_score_correction_bias", "exp_probs_b.bias", FORM_OWN_PART, ORDER_KEPT},
    ROUTER("mixer.gate"),
    AS_IS("mixer.experts.#.up_proj", "ffn_up_exps"),
    AS_IS("mixer.experts.#.down_proj", "ffn_down_exps"),
    AS_IS("mixer.shared_experts.up_proj", "ffn_up_shexp"),
    AS_IS("mixer.shared_experts.down_proj", "ffn_down_shexp"),
    {0},
};

#define SPELT(...)                                                                                 \
    "model.layers.", ends, {                                                                       \
        __VA_ARGS__                                                                                \
    }
#define LIKE_LLAMA                                                                                 \
    .interleaves = true, .takes_rope_factors = true, .takes_output_bias = true,                    \
    .takes_any_head_size = true
#define HYBRID                                                                                     \
    SPELT(delta, experts, llama), DELTA_TOO, .offsets_gains = true, .takes_any_head_size = true
#define NEMOTRON                                                                                   \
    "nemotron_h", "NemotronHForCausalLM", "backbone.layers.", nemotron_ends, {nemotron},           \
        MAMBA_TOO, .takes_any_head_size = true

static const struct architecture architectures[] = {
    {"llama", "llama", "LlamaForCausalLM", SPELT(llama), LIKE_LLAMA},
    {"llama", "mixtral", "MixtralForCausalLM", SPELT(mixtral, llama), LIKE_LLAMA,
     .has_experts = true},
    {"qwen2", "qwen2", "Qwen2ForCausalLM", SPELT(llama), .unscaled = "ffn_"},
    {"qwen3", "qwen3", "Qwen3ForCausalLM", SPELT(llama), .takes_any_head_size = true},
    {"qwen3moe", "qwen3_moe", "Qwen3MoeForCausalLM", SPELT(experts, llama), .has_experts = true,
     .takes_any_head_size = true},
    {"qwen3next", "qwen3_next", "Qwen3NextForCausalLM", HYBRID, .unscaled = "ssm_",
     .has_experts = true},
    {"qwen35", "qwen3_5_text", "Qwen3_5ForCausalLM", HYBRID, .tiles = true},
    {"qwen35moe", "qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", HYBRID, .tiles = true,
     .has_experts = true},
    {"gemma3", "gemma3_text", "Gemma3ForCausalLM", SPELT(gemma, llama), SLIDING_TOO,
     .unscaled = "ffn_", .offsets_gains = true, .takes_any_head_size = true},
    {"nemotron_h", NEMOTRON, .unscaled = "ffn_"},
    {"nemotron_h_moe", NEMOTRON, .has_experts = true},
    {"deci", NULL, NULL, SPELT(llama), LIKE_LLAMA, .is_uneven = true, .unscaled = "ffn_"},
};

pare_status architecture_by_name(const struct architecture **found, const char *name,
                                 bool has_experts) {
    struct name_list known = {0};
    *found = NULL;
    for (const struct architecture *at = architectures;
         at < architectures + COUNT_OF(architectures); at++) {
        if (strcmp(at->name, name) == 0 && (!*found || at->has_experts == has_experts))
            *found = at;
        if (at == architectures || strcmp(at->name, at[-1].name) != 0)
            name_list_add(&known, at->name);
    }
    return *found
               ? PARE_OK
               : fail(PARE_UNSUPPORTED, "the architecture '%.80s' is not supported; pare knows %s",
                      name, known.text);
}

pare_status architecture_of_family(const struct architecture **found, const char *family,
                                   bool is_uneven, bool has_experts) {
    bool is_mistral = strcmp(family, "mistral") == 0 || strcmp(family, "ministral") == 0;
    *found = NULL;
    for (const struct architecture *at = architectures;
         at < architectures + COUNT_OF(architectures); at++)
        if (at->family && strcmp(at->family, is_mistral ? "llama" : family) == 0 &&
            (!*found || at->has_experts == has_experts))
            *found = at;
    if (!*found)
        return fail(
            PARE_UNSUPPORTED,
            "pare writes no GGUF for %.80s; choose another layout, or llama.cpp's own converter",
            family);
    if (!is_uneven)
        return PARE_OK;
    if ((*found)->has_experts || (*found)->mixer || strcmp(family, "qwen3") == 0)
        return fail(PARE_UNSUPPORTED,
                    "llama.cpp has no architecture for uneven layers of %s; choose another layout",
                    family);
    return architecture_by_name(found, "deci", false);
}
