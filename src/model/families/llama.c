/* Llama, and the families that differ from it only in biases, norms and windows. Defaults are
 * those of transformers. */
#include <string.h>

#include "model/blocks/attention.h"
#include "model/blocks/mlp.h"
#include "model/config.h"
#include "model/family.h"
#include "model/outline.h"
#include "model/uneven.h"

#define MAX_LAYERS 4096
#define MAX_HEAD_SIZE 4096
#define FIRST_WINDOW_LAYER 28

struct traits {
    enum {
        NO_WINDOWS,
        ALL_WINDOWS,  /* wherever sliding_window is not null */
        LATE_WINDOWS, /* with use_sliding_window, from layer max_window_layers on */
    } windows;
    bool reads_attention_bias, reads_mlp_bias;
    bool qkv_bias, head_norms;
    bool heads_divide_width; /* or transformers refuses the config */
    bool heads_fill_width;   /* or runtimes other than transformers take another head_dim */
    size_t context, kv_heads, head_size; /* defaults; 0 where they follow from other keys */
};

struct settings {
    struct attention_shape attention;
    struct mlp_shape mlp;
    size_t window, first_window_layer;
    const json_t *layer_types;
    bool tied;
};

static pare_status check_groups(const struct attention_shape *shape) {
    if (shape->heads % shape->kv_heads)
        return fail(PARE_BAD_INPUT,
                    "num_key_value_heads (%zu) must divide num_attention_heads (%zu)",
                    shape->kv_heads, shape->heads);
    return PARE_OK;
}

static pare_status read_heads(struct attention_shape *shape, const json_t *config,
                              const struct traits *traits, size_t width) {
    TRY(config_size(config, "num_attention_heads", &shape->heads));
    bool absent = !json_object_get(config, "num_key_value_heads");
    shape->kv_heads = absent && traits->kv_heads ? traits->kv_heads : shape->heads;
    TRY(config_size(config, "num_key_value_heads", &shape->kv_heads));
    TRY(check_groups(shape));
    shape->head_size = traits->head_size ? traits->head_size : width / shape->heads;
    TRY(config_integer(config, "head_dim", &shape->head_size, 1, MAX_HEAD_SIZE));
    if (traits->reads_attention_bias)
        TRY(config_flag(config, "attention_bias", &shape->output_bias));
    shape->qkv_bias = traits->qkv_bias || shape->output_bias;
    shape->head_norms = traits->head_norms;
    return PARE_OK;
}

static pare_status read_windows(struct settings *settings, const json_t *config,
                                const struct traits *traits, size_t layers) {
    if (traits->windows == NO_WINDOWS)
        return PARE_OK;
    bool sliding = traits->windows == ALL_WINDOWS;
    if (traits->windows == LATE_WINDOWS) {
        settings->first_window_layer = FIRST_WINDOW_LAYER;
        TRY(config_flag(config, "use_sliding_window", &sliding));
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
    const char *activation = "silu";
    TRY(config_text(config, "hidden_act", &activation));
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        return fail(PARE_UNSUPPORTED, "the hidden_act '%s' is not supported; pare knows silu",
                    activation);
    if (json_is_false(json_field(config, "is_causal")))
        return fail(PARE_UNSUPPORTED, "is_causal is false, but only causal models are supported");
    const json_t *overrides = json_field(config, "per_layer_config");
    if (json_object_size(overrides) || json_array_size(overrides))
        return fail(PARE_UNSUPPORTED, "per_layer_config is not supported");
    return PARE_OK;
}

static bool are_odd(const struct attention_shape *heads, const struct traits *traits,
                    size_t width) {
    return traits->heads_fill_width && heads->heads * heads->head_size != width;
}

static pare_status read_settings(struct settings *settings, struct builder *builder,
                                 const struct traits *traits) {
    const json_t *config = builder->config;
    struct model *model = builder->model;
    double epsilon = 1e-6;
    model->context = traits->context;
    TRY(config_size(config, "hidden_size", &model->width));
    TRY(config_size(config, "vocab_size", &model->vocabulary));
    TRY(config_size(config, "intermediate_size", &settings->mlp.inner));
    TRY(config_integer(config, "num_hidden_layers", &model->layers, 1, MAX_LAYERS));
    TRY(config_integer(config, "max_position_embeddings", &model->context, 1, INT32_MAX));
    TRY(config_number(config, "rms_norm_eps", &epsilon));
    builder->epsilon = (float)epsilon;
    TRY(read_tie(&settings->tied, config, model->checkpoint.config));
    if (traits->reads_mlp_bias)
        TRY(config_flag(config, "mlp_bias", &settings->mlp.bias));
    TRY(refuse_unknown_behaviour(config));
    TRY(uneven_read(builder));
    TRY(read_heads(&settings->attention, config, traits, model->width));
    model->has_odd_heads = are_odd(&settings->attention, traits, model->width);
    return read_windows(settings, config, traits, model->layers);
}

static pare_status read_attention(struct attention_shape *shape, const struct builder *builder,
                                  const struct settings *settings) {
    size_t layer = builder->layer;
    bool sliding = settings->window && layer >= settings->first_window_layer;
    if (settings->layer_types) {
        const json_t *type = json_array_get(settings->layer_types, layer);
        sliding = json_is_text(type, "sliding_attention");
        if (!sliding && !json_is_text(type, "full_attention"))
            return fail(PARE_UNSUPPORTED, "layer_types holds '%s', which is not supported",
                        json_text(type) ? json_text(type) : "?");
    }
    *shape = settings->attention;
    shape->window = sliding ? settings->window : 0;
    struct rope_request request = {builder->config,
                                   sliding ? "sliding_attention" : "full_attention",
                                   shape->head_size, builder->model->context};
    return rope_from_config(&shape->rope, &request, &builder->model->arena);
}

struct layer {
    struct attention_shape attention;
    struct mlp_shape mlp;
    bool lacks_attention, lacks_mlp;
};

static pare_status read_own_sizes(struct layer *layer, const struct builder *builder) {
    const json_t *own;
    TRY(uneven_section(&own, &layer->lacks_attention, builder, &attention_kind));
    TRY(config_size(own, "num_attention_heads", &layer->attention.heads));
    TRY(config_size(own, "num_key_value_heads", &layer->attention.kv_heads));
    TRY(check_groups(&layer->attention));
    TRY(uneven_section(&own, &layer->lacks_mlp, builder, &mlp_kind));
    return config_size(own, "intermediate_size", &layer->mlp.inner);
}

static pare_status add_layer(struct builder *builder, const struct settings *settings) {
    static const struct attention_names attention_names = {"input_layernorm",
                                                           "self_attn",
                                                           {"q_proj", "k_proj", "v_proj", "o_proj"},
                                                           "q_norm",
                                                           "k_norm"};
    static const struct mlp_names mlp_names = {
        "post_attention_layernorm", "mlp", {"gate_proj", "up_proj", "down_proj"}};
    struct model *model = builder->model;
    struct layer layer = {.mlp = settings->mlp};
    const char *name;
    TRY(ARENA_PRINTF(&model->arena, name, "%s.%zu", model->layer_stack, builder->layer));
    TRY(within_config(builder, read_attention(&layer.attention, builder, settings)));
    TRY(within_config(builder, error_within(read_own_sizes(&layer, builder), BLOCK_CONFIGS "[%zu]",
                                            builder->layer)));
    if (!layer.lacks_attention)
        TRY(add_attention(builder, name, &attention_names, &layer.attention));
    return layer.lacks_mlp ? PARE_OK : add_mlp(builder, name, &mlp_names, &layer.mlp);
}

/* Multimodal wrappers keep the language model under one of two names. */
static struct model_ends find_ends(const struct checkpoint *checkpoint, const char **layers) {
    static const struct {
        const char *layers;
        struct model_ends ends;
    } places[] = {
        {"model.layers", {"model.embed_tokens", "model.norm", "lm_head", .tied = false}},
        {"language_model.model.layers",
         {"language_model.model.embed_tokens", "language_model.model.norm",
          "language_model.lm_head", .tied = false}},
        {"model.language_model.layers",
         {"model.language_model.embed_tokens", "model.language_model.norm", "lm_head",
          .tied = false}},
    };
    size_t i = COUNT_OF(places) - 1;
    while (i && !checkpoint_find(checkpoint, places[i].ends.embedding, "weight"))
        i--;
    *layers = places[i].layers;
    return places[i].ends;
}

static pare_status build(struct builder *builder, const void *traits) {
    struct model *model = builder->model;
    struct settings settings = {0};
    TRY(within_config(builder, read_settings(&settings, builder, traits)));
    struct model_ends ends = find_ends(&model->checkpoint, &model->layer_stack);
    for (; builder->layer < model->layers; builder->layer++)
        TRY(add_layer(builder, &settings));
    if (!model->block_count)
        return within_config(builder,
                             fail(PARE_BAD_INPUT, "every block of " BLOCK_CONFIGS " is a no_op"));
    ends.tied = settings.tied;
    return builder_finish(builder, &ends);
}

/* Mistral is Llama without biases, and without Llama's rule that the heads divide the width. */
static pare_status become_mistral(json_t *config, const struct outline *outline) {
    json_object_del(config, "layer_types");
    TRY(json_put(config, "model_type", json_string("mistral")));
    if (json_field(config, "architectures"))
        TRY(json_put(config, "architectures", json_pack("[s]", "MistralForCausalLM")));
    TRY(json_put(config, "max_position_embeddings", json_count(outline->source->context)));
    return json_put(config, "sliding_window", json_null());
}

static pare_status restate_heads(json_t *config, struct outline *outline,
                                 const struct traits *traits) {
    struct attention_shape old = {0}, new = {0};
    bool mlp_bias = false;
    TRY(read_heads(&old, language_config(outline->source->checkpoint.config), traits,
                   outline->source->width));
    TRY(json_put(config, "head_dim", json_count(old.head_size)));
    TRY(read_heads(&new, config, traits, outline->width));
    outline->has_odd_heads = are_odd(&new, traits, outline->width);
    if (!traits->heads_divide_width || outline->width % new.heads == 0)
        return PARE_OK;
    TRY(config_flag(config, "mlp_bias", &mlp_bias));
    outline->is_uneven |= old.output_bias || mlp_bias;
    if (!outline->is_uneven)
        return become_mistral(config, outline);
    /* Each layer then states its own. */
    TRY(json_put(config, "num_attention_heads", json_integer(1)));
    return json_put(config, "num_key_value_heads", json_integer(1));
}

static pare_status restate(json_t *config, struct outline *outline, const void *traits) {
    if (((const struct traits *)traits)->windows == LATE_WINDOWS) {
        size_t first = FIRST_WINDOW_LAYER;
        TRY(config_integer(config, "max_window_layers", &first, 0, CONFIG_MAX_SIZE));
        TRY(json_put(config, "max_window_layers",
                     json_integer((json_int_t)outline_layers_before(outline, first))));
    }
    outline_cut_list(outline, config, "layer_types");
    return restate_heads(config, outline, traits);
}

static const struct traits llama = {.reads_attention_bias = true,
                                    .reads_mlp_bias = true,
                                    .heads_divide_width = true,
                                    .context = 2048};
static const struct traits mistral = {.windows = ALL_WINDOWS, .context = 131072, .kv_heads = 8};
static const struct traits qwen2 = {.windows = LATE_WINDOWS,
                                    .qkv_bias = true,
                                    .heads_fill_width = true,
                                    .context = 32768,
                                    .kv_heads = 32};
static const struct traits qwen3 = {.windows = LATE_WINDOWS,
                                    .reads_attention_bias = true,
                                    .head_norms = true,
                                    .context = 32768,
                                    .kv_heads = 32,
                                    .head_size = 128};

static const struct block_kind *const kinds[] = {&attention_kind, &mlp_kind, NULL};

const struct family llama_family = {"llama", build, &llama, kinds, restate};
const struct family mistral_family = {"mistral", build, &mistral, kinds, restate};
const struct family ministral_family = {"ministral", build, &mistral, kinds, restate};
const struct family qwen2_family = {"qwen2", build, &qwen2, kinds, restate};
const struct family qwen3_family = {"qwen3", build, &qwen3, kinds, restate};
