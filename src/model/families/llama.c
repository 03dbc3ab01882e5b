/* Llama, and the families that differ from it only in biases, norms and windows. */
#include "model/config.h"
#include "model/families/transformer.h"
#include "model/outline.h"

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
                                 const struct transformer_traits *traits) {
    struct attention_shape old = {0}, new = {0};
    bool mlp_bias = false;
    TRY(transformer_read_heads(&old, language_config(outline->source->checkpoint.config), traits,
                               outline->source->width));
    TRY(json_put(config, "head_dim", json_count(old.head_size)));
    TRY(transformer_read_heads(&new, config, traits, outline->width));
    outline->has_odd_heads = heads_are_odd(&new, traits, outline->width);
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
    if (((const struct transformer_traits *)traits)->windows == LATE_WINDOWS) {
        size_t first = FIRST_WINDOW_LAYER;
        TRY(config_integer(config, "max_window_layers", &first, 0, CONFIG_MAX_SIZE));
        TRY(json_put(config, "max_window_layers",
                     json_integer((json_int_t)outline_layers_before(outline, first))));
    }
    outline_cut_list(outline, config, "layer_types");
    return restate_heads(config, outline, traits);
}

static const struct transformer_traits llama = {.reads_attention_bias = true,
                                                .reads_mlp_bias = true,
                                                .heads_divide_width = true,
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

static const struct block_kind *const kinds[] = {&attention_kind, &mlp_kind, NULL};

const struct family llama_family = {"llama", transformer_build, &llama, false, kinds, restate};
const struct family mistral_family = {"mistral", transformer_build, &mistral, false, kinds,
                                      restate};
const struct family ministral_family = {"ministral", transformer_build, &mistral, false, kinds,
                                        restate};
const struct family qwen2_family = {"qwen2", transformer_build, &qwen2, false, kinds, restate};
const struct family qwen3_family = {"qwen3", transformer_build, &qwen3, false, kinds, restate};
