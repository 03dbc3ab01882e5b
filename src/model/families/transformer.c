#include "model/families/transformer.h"

#include "model/config.h"
#include "model/uneven.h"

pare_status transformer_read_heads(struct attention_shape *shape, const json_t *config,
                                   const struct transformer_traits *traits, size_t width) {
    shape->heads = traits->heads;
    TRY(config_size(config, "num_attention_heads", &shape->heads));
    bool absent = !json_object_get(config, "num_key_value_heads");
    shape->kv_heads = absent && traits->kv_heads ? traits->kv_heads : shape->heads;
    TRY(config_size(config, "num_key_value_heads", &shape->kv_heads));
    TRY(attention_check(shape));
    shape->head_size = traits->head_size ? traits->head_size : width / shape->heads;
    TRY(config_integer(config, "head_dim", &shape->head_size, 1, MAX_HEAD_SIZE));
    if (traits->reads_attention_bias)
        TRY(config_flag(config, "attention_bias", &shape->output_bias));
    shape->qkv_bias = traits->qkv_bias || shape->output_bias;
    shape->head_norms = traits->head_norms;
    return PARE_OK;
}

pare_status transformer_read_period(size_t *period, const json_t *config,
                                    const struct transformer_traits *traits) {
    *period = traits->period;
    return traits->period_key ? config_size(config, traits->period_key, period) : PARE_OK;
}

static pare_status read_windows(struct transformer *settings, const json_t *config,
                                const struct transformer_traits *traits, size_t layers) {
    if (traits->windows == NO_WINDOWS && !traits->recurrent_layout)
        return PARE_OK;
    bool sliding = traits->windows == ALL_WINDOWS ||
                   (traits->windows == STATED_WINDOWS && json_field(config, "sliding_window"));
    if (traits->windows >= ASKED_WINDOWS)
        TRY(config_flag(config, "use_sliding_window", &sliding));
    if (traits->windows == LATE_WINDOWS) {
        settings->first_window_layer = FIRST_WINDOW_LAYER;
        TRY(config_integer(config, "max_window_layers", &settings->first_window_layer, 0,
                           CONFIG_MAX_SIZE));
    }
    if (sliding && !json_is_null(json_object_get(config, "sliding_window"))) {
        settings->window = 4096;
        TRY(config_integer(config, "sliding_window", &settings->window, 1, INT32_MAX));
    }
    settings->layer_types = json_field(config, "layer_types");
    if (settings->layer_types && json_array_size(settings->layer_types) != layers)
        return fail(PARE_BAD_INPUT, "layer_types must list one type for each of the %zu layers",
                    layers);
    return PARE_OK;
}

/* A multimodal wrapper may set the flag in its own config, and Mistral 3 does so by default. */
static pare_status read_tie(bool *tied, const json_t *config, const json_t *wrapper) {
    bool by_wrapper = json_is_text(json_field(wrapper, "model_type"), "mistral3");
    TRY(config_flag(wrapper, "tie_word_embeddings", &by_wrapper));
    TRY(config_flag(config, "tie_word_embeddings", tied));
    *tied |= by_wrapper;
    return PARE_OK;
}

static pare_status refuse_unknown_behaviour(const json_t *config) {
    if (json_is_false(json_field(config, "is_causal")))
        return fail(PARE_UNSUPPORTED, "is_causal is false, but only causal models are supported");
    const json_t *overrides = json_field(config, "per_layer_config");
    if (json_object_size(overrides) || json_array_size(overrides))
        return fail(PARE_UNSUPPORTED, "per_layer_config is not supported");
    return PARE_OK;
}

/* In a hybrid, the same key also sets what follows the convolution. */
static pare_status read_activation(struct transformer *settings, const json_t *config) {
    const struct transformer_traits *traits = settings->traits;
    const char *key = traits->activation_key ? traits->activation_key : "hidden_act";
    enum activation activation = traits->activation;
    TRY(config_activation(config, key, &activation));
    if (activation != traits->activation)
        return fail(PARE_UNSUPPORTED, "the %s '%s' is not supported in this family", key,
                    json_text(json_field(config, key)));
    settings->mlp.activation = activation;
    return PARE_OK;
}

static pare_status read_settings(struct transformer *settings, struct builder *builder,
                                 const struct transformer_traits *traits) {
    const json_t *config = builder->config;
    struct model *model = builder->model;
    double epsilon = traits->epsilon > 0 ? traits->epsilon : 1e-6;
    model->vocabulary = traits->vocabulary;
    settings->tied = traits->tied;
    model->context = traits->context;
    TRY(config_size(config, "hidden_size", &model->width));
    TRY(config_size(config, "vocab_size", &model->vocabulary));
    TRY(config_integer(config, "num_hidden_layers", &model->layers, 1, MAX_LAYERS));
    TRY(config_integer(config, "max_position_embeddings", &model->context, 1, INT32_MAX));
    TRY(config_number(config, "rms_norm_eps", &epsilon));
    builder->epsilon = (float)epsilon;
    TRY(read_tie(&settings->tied, config, model->checkpoint.config));
    if (traits->reads_mlp_bias)
        TRY(config_flag(config, "mlp_bias", &settings->mlp.bias));
    TRY(read_activation(settings, config));
    TRY(refuse_unknown_behaviour(config));
    TRY(uneven_read(builder));
    TRY(transformer_read_period(&settings->full_period, config, traits));
    TRY(transformer_read_heads(&settings->attention, config, traits, model->width));
    model->has_odd_heads = heads_are_odd(&settings->attention, traits, model->width);
    TRY(read_windows(settings, config, traits, model->layers));
    return traits->read_own ? traits->read_own(settings, builder) : PARE_OK;
}

/* Whether the layer has full attention, and not the family's other mixer. */
static pare_status read_layer_type(bool *is_full, const struct transformer *settings,
                                   size_t layer) {
    const json_t *type = json_array_get(settings->layer_types, layer);
    const char *other =
        settings->traits->recurrent_layout ? "linear_attention" : "sliding_attention";
    if (type)
        *is_full = json_is_text(type, "full_attention");
    else if (settings->full_period)
        *is_full = (layer + 1) % settings->full_period == 0;
    else
        *is_full = !settings->window || layer < settings->first_window_layer;
    if (type && !*is_full && !json_is_text(type, other))
        return fail(PARE_UNSUPPORTED, "layer_types holds '%s', which is not supported",
                    json_text(type) ? json_text(type) : "?");
    return PARE_OK;
}

static pare_status read_attention(struct attention_shape *shape, const struct builder *builder,
                                  const struct transformer *settings, bool sliding) {
    const struct transformer_traits *traits = settings->traits;
    *shape = settings->attention;
    shape->window = sliding ? settings->window : 0;
    struct rope_request request = {
        builder->config, sliding ? "sliding_attention" : "full_attention", shape->head_size,
        builder->model->context,
        sliding && traits->sliding_rope.theta > 0 ? traits->sliding_rope : traits->rope};
    return rope_from_config(&shape->rope, &request, &builder->model->arena);
}

bool transformer_is_sparse(const struct transformer *settings, size_t layer) {
    bool sparse = settings->sparse_period && (layer + 1) % settings->sparse_period == 0;
    for (size_t i = 0; i < json_array_size(settings->dense_layers); i++)
        sparse &= json_number_value(json_array_get(settings->dense_layers, i)) != (double)layer;
    return sparse;
}

struct layer {
    struct attention_shape attention;
    struct mlp_shape mlp;
    bool is_recurrent, is_sparse;
};

static pare_status read_layer(struct layer *layer, const struct builder *builder,
                              const struct transformer *settings) {
    bool is_full;
    *layer = (struct layer){.mlp = settings->mlp,
                            .is_sparse = transformer_is_sparse(settings, builder->layer)};
    TRY(read_layer_type(&is_full, settings, builder->layer));
    layer->is_recurrent = !is_full && settings->traits->recurrent_layout;
    TRY(read_attention(&layer->attention, builder, settings, !is_full && !layer->is_recurrent));
    return layer->is_sparse ? PARE_OK
                            : config_size(builder->config, "intermediate_size", &layer->mlp.inner);
}

static pare_status add_layer(struct builder *builder, const struct transformer *settings) {
    static const struct attention_names attention_names = {"input_layernorm",
                                                           "self_attn",
                                                           {"q_proj", "k_proj", "v_proj", "o_proj"},
                                                           "q_norm",
                                                           .key_norm = "k_norm"};
    static const struct mlp_names mlp_names = {"post_attention_layernorm", "mlp",
                                               .linears = {"gate_proj", "up_proj", "down_proj"}};
    struct model *model = builder->model;
    const struct transformer_traits *traits = settings->traits;
    struct layer layer;
    const char *name;
    TRY(ARENA_PRINTF(&model->arena, name, "%s.%zu", model->layer_stack, builder->layer));
    TRY(within_config(builder, read_layer(&layer, builder, settings)));
    if (layer.is_recurrent)
        TRY(add_recurrent(builder, name, traits->recurrent_layout, &settings->recurrent));
    else
        TRY(add_attention(builder, name,
                          traits->attention_names ? traits->attention_names : &attention_names,
                          &layer.attention));
    if (layer.is_sparse)
        return add_moe(builder, name, traits->moe_names, &settings->moe);
    return add_mlp(builder, name, traits->mlp_names ? traits->mlp_names : &mlp_names, &layer.mlp);
}

pare_status transformer_build(struct builder *builder, const void *traits) {
    static const struct model_place places[] = {
        {"model.layers", {"model.embed_tokens", "model.norm", .head = "lm_head"}},
        {"language_model.model.layers",
         {"language_model.model.embed_tokens", "language_model.model.norm",
          .head = "language_model.lm_head"}},
        {"model.language_model.layers",
         {"model.language_model.embed_tokens", "model.language_model.norm", .head = "lm_head"}},
    };
    struct model *model = builder->model;
    struct transformer settings = {.traits = traits};
    TRY(within_config(builder, read_settings(&settings, builder, traits)));
    struct model_ends ends = builder_find_place(builder, places, COUNT_OF(places));
    if (settings.sparse_period)
        TRY(checkpoint_unstack_experts(&model->checkpoint, model->layer_stack));
    for (; builder->layer < model->layers; builder->layer++)
        TRY(add_layer(builder, &settings));
    if (!model->block_count)
        return within_config(builder,
                             fail(PARE_BAD_INPUT, "every block of " BLOCK_CONFIGS " is a no_op"));
    ends.tied = settings.tied;
    return builder_finish(builder, &ends);
}
