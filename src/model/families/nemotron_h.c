/* Nemotron-H: each layer is one block, of the kind that a pattern names. Defaults are those of
 * transformers. */
#include "backend/recurrence.h"
#include "model/config.h"
#include "model/families/transformer.h"
#include "model/outline.h"
#include "model/uneven.h"

#define PATTERN "hybrid_override_pattern"

struct nemotron {
    struct attention_shape attention;
    struct mlp_shape mlp;
    struct recurrent_shape mamba;
    struct moe_shape moe;
    const json_t *layer_types;
    const char *pattern;
    bool tied;
};

static pare_status read_mamba(struct recurrent_shape *shape, const json_t *config) {
    enum activation activation = ACTIVATION_SILU;
    const char *floor_key = CONFIG_KEY(config, "mamba_dt_min", "time_step_min");
    const json_t *floor = json_field(config, floor_key);
    double least = 0.001;
    *shape = (struct recurrent_shape){128, 8, 128, 64, 4, .convolution_bias = true};
    TRY(config_integer(config, "mamba_num_heads", &shape->heads, 1, MAX_HEAD_SIZE));
    TRY(config_integer(config, CONFIG_KEY(config, "mamba_n_groups", "n_groups"), &shape->groups, 1,
                       MAX_HEAD_SIZE));
    TRY(config_integer(config, "ssm_state_size", &shape->key_size, 1, MAX_HEAD_SIZE));
    TRY(config_integer(config, "mamba_head_dim", &shape->value_size, 1, MAX_HEAD_SIZE));
    TRY(config_integer(config, CONFIG_KEY(config, "mamba_d_conv", "conv_kernel"), &shape->taps, 1,
                       MOST_TAPS));
    TRY(config_flag(config, CONFIG_KEY(config, "mamba_conv_bias", "use_conv_bias"),
                    &shape->convolution_bias));
    TRY(config_flag(config, "use_bias", &shape->bias));
    if (json_is_number(floor) && json_number_value(floor) == 0)
        least = 0;
    else
        TRY(config_number(config, floor_key, &least));
    shape->least_step = (float)least;
    TRY(config_activation(config, "mamba_hidden_act", &activation));
    if (activation != ACTIVATION_SILU)
        return fail(PARE_UNSUPPORTED, "mamba_hidden_act must be silu");
    return config_divides("n_groups", shape->groups, "mamba_num_heads", shape->heads);
}

static pare_status read_experts(struct nemotron *n, const json_t *config) {
    struct router *router = &n->moe.router;
    double scale = 1;
    *router = (struct router){
        8, 2, .uses_sigmoid = true, .normalizes = true, .groups = 1, .picked_groups = 1};
    n->moe.shared = n->mlp;
    n->moe.expert = (struct mlp_shape){.lacks_gate = true, .activation = n->mlp.activation};
    n->moe.expert.inner = n->moe.shared.inner = 7688;
    if (json_field(config, "moe_latent_size"))
        return fail(PARE_UNSUPPORTED, "moe_latent_size is not supported");
    TRY(config_size(config, "moe_intermediate_size", &n->moe.expert.inner));
    TRY(config_size(config, "moe_shared_expert_intermediate_size", &n->moe.shared.inner));
    TRY(config_size(config, "n_routed_experts", &router->experts));
    TRY(config_size(config, "num_experts_per_tok", &router->picks));
    TRY(config_size(config, "n_group", &router->groups));
    TRY(config_size(config, "topk_group", &router->picked_groups));
    TRY(config_flag(config, "norm_topk_prob", &router->normalizes));
    TRY(config_number(config, "routed_scaling_factor", &scale));
    router->scale = (float)scale;
    return moe_check(&n->moe);
}

static pare_status read_layer_types(struct nemotron *n, const json_t *config, size_t *count) {
    n->layer_types = json_field(config, CONFIG_KEY(config, "layers_block_type", "layer_types"));
    if (!n->layer_types)
        TRY(config_text(config, PATTERN, &n->pattern));
    *count = n->pattern ? strlen(n->pattern) : json_array_size(n->layer_types);
    if (!*count || *count > MAX_LAYERS)
        return fail(PARE_BAD_INPUT, "layers_block_type or " PATTERN " must name 1 to %d layers",
                    MAX_LAYERS);
    return PARE_OK;
}

static pare_status read_settings(struct nemotron *n, struct builder *builder) {
    static const struct transformer_traits heads = {.heads = 32, .kv_heads = 8, .head_size = 128};
    const json_t *config = builder->config;
    struct model *model = builder->model;
    double epsilon = 1e-5;
    model->context = 4096;
    n->mlp = (struct mlp_shape){21504, .lacks_gate = true, .activation = ACTIVATION_SQUARED_RELU};
    TRY(config_size(config, "hidden_size", &model->width));
    TRY(config_size(config, "vocab_size", &model->vocabulary));
    TRY(config_integer(config, "max_position_embeddings", &model->context, 1, INT32_MAX));
    TRY(config_number(config, "layer_norm_epsilon", &epsilon));
    builder->epsilon = (float)epsilon;
    TRY(config_flag(config, "tie_word_embeddings", &n->tied));
    TRY(config_size(config, "intermediate_size", &n->mlp.inner));
    TRY(config_flag(config, "mlp_bias", &n->mlp.bias));
    TRY(config_activation(config, "mlp_hidden_act", &n->mlp.activation));
    TRY(transformer_read_heads(&n->attention, config, &heads, model->width));
    TRY(read_mamba(&n->mamba, config));
    TRY(read_experts(n, config));
    TRY(read_layer_types(n, config, &model->layers));
    return uneven_read(builder);
}

/* Its letter in a pattern; 0 for an unknown name. */
static char letter_of(const json_t *type) {
    static const char *const names[] = {
        "mamba", "linear_attention", "attention", "full_attention", "moe", "mlp"};
    size_t i = 0;
    while (i < COUNT_OF(names) && !json_is_text(type, names[i]))
        i++;
    return "MM**E-"[i];
}

static pare_status add_layer(struct builder *builder, const struct nemotron *n) {
    static const struct attention_names attention_names = {
        "norm", "mixer", .linears = {"q_proj", "k_proj", "v_proj", "o_proj"}};
    static const struct moe_names names = {
        {"norm", "mixer", .linears = {NULL, "up_proj", "down_proj"}},
        {"n_routed_experts", "moe_intermediate_size", "moe_shared_expert_intermediate_size"},
        "shared_experts",
        .bias = "e_score_correction_bias"};
    size_t layer = builder->layer;
    const char *name;
    TRY(ARENA_PRINTF(&builder->model->arena, name, "%s.%zu", builder->model->layer_stack, layer));
    switch (n->pattern ? n->pattern[layer] : letter_of(json_array_get(n->layer_types, layer))) {
    case 'M':
        return add_recurrent(builder, name, &mamba_layout, &n->mamba);
    case '*':
        return add_attention(builder, name, &attention_names, &n->attention);
    case 'E':
        return add_moe(builder, name, &names, &n->moe);
    case '-':
        return add_mlp(builder, name, &names.mlp, &n->mlp);
    default:
        return within_config(
            builder, fail(PARE_UNSUPPORTED,
                          "layer %zu is of no known type; pare knows mamba (M), attention (*), moe "
                          "(E) and mlp (-)",
                          layer));
    }
}

static pare_status build(struct builder *builder, const void *traits) {
    static const struct model_place places[] = {
        {"backbone.layers", {"backbone.embeddings", "backbone.norm_f", .head = "lm_head"}},
        {"model.layers", {"model.embeddings", "model.norm_f", .head = "lm_head"}},
        {"language_model.backbone.layers",
         {"language_model.backbone.embeddings", "language_model.backbone.norm_f",
          .head = "language_model.lm_head"}},
    };
    struct model *model = builder->model;
    struct nemotron n = {0};
    (void)traits;
    TRY(within_config(builder, read_settings(&n, builder)));
    struct model_ends ends = builder_find_place(builder, places, COUNT_OF(places));
    TRY(checkpoint_unstack_experts(&model->checkpoint, model->layer_stack));
    for (; builder->layer < model->layers; builder->layer++) {
        TRY(add_layer(builder, &n));
        if (model->block_count == builder->layer)
            return within_entry(
                builder,
                fail(PARE_UNSUPPORTED,
                     "a layer of this family cannot be a no_op; leave it out of the pattern"));
    }
    ends.tied = n.tied;
    return builder_finish(builder, &ends);
}

static pare_status restate(json_t *config, struct outline *outline, const void *traits) {
    const char *old = json_text(json_field(config, PATTERN));
    char pattern[MAX_LAYERS + 1] = {0};
    (void)traits;
    outline_cut_list(outline, config, "layers_block_type");
    outline_cut_list(outline, config, "layer_types");
    for (size_t layer = 0, count = 0; old && old[layer]; layer++)
        if (outline_keeps_layer(outline, layer))
            pattern[count++] = old[layer];
    if (old)
        TRY(json_put(config, PATTERN, json_string(pattern)));
    return outline->is_uneven ? PARE_OK : config_respell(config, "n_groups", "mamba_n_groups");
}

const struct family nemotron_h_family = {"nemotron_h", build, NULL, restate, .falls_back = true};
