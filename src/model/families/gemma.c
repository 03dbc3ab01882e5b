/* Gemma 3: a norm after each block too, gains that count from 1, and mostly sliding attention. */
#include <math.h>

#include "model/config.h"
#include "model/families/transformer.h"

static const struct attention_names attention_names = {
    "input_layernorm", "self_attn", {"q_proj", "k_proj", "v_proj", "o_proj"},
    "q_norm",          "k_norm",    "post_attention_layernorm"};
static const struct mlp_names mlp_names = {"pre_feedforward_layernorm",
                                           "mlp",
                                           {"gate_proj", "up_proj", "down_proj"},
                                           "post_feedforward_layernorm"};

static pare_status read_gemma(struct transformer *t, struct builder *builder) {
    static const char *const refused[] = {"final_logit_softcapping", "attn_logit_softcapping",
                                          "use_bidirectional_attention"};
    const json_t *config = builder->config;
    double divisor = 256;
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (json_field(config, refused[i]) && !json_is_false(json_field(config, refused[i])))
            return fail(PARE_UNSUPPORTED, "%s is not supported", refused[i]);
    TRY(config_number(config, "query_pre_attn_scalar", &divisor));
    t->attention.scale = (float)(1 / sqrt(divisor));
    builder->norm_offset = 1;
    builder->model->embedding_scale = sqrtf((float)builder->model->width);
    return PARE_OK;
}

static const struct transformer_traits gemma3 = {
    .windows = ALL_WINDOWS,
    .reads_attention_bias = true,
    .head_norms = true,
    .heads_divide_width = true,
    .context = 131072,
    .heads = 8,
    .kv_heads = 4,
    .head_size = 256,
    .vocabulary = 262208,
    .tied = true,
    .rope = {.theta = 1e6},
    .sliding_rope = {.theta = 1e4, .own_theta_key = "rope_local_base_freq"},
    .period_key = "sliding_window_pattern",
    .period = 6,
    .activation_key = "hidden_activation",
    .activation = ACTIVATION_GELU,
    .attention_names = &attention_names,
    .mlp_names = &mlp_names,
    .read_own = read_gemma,
};

const struct family gemma3_family = {"gemma3_text", transformer_build, &gemma3, transformer_restate,
                                     .falls_back = true};
