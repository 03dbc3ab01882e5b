/* The keys of a transformer's config that must change when it is pruned, besides its sizes. */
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
    outline->is_uneven |= old.output_bias || mlp_bias || !traits->may_be_mistral;
    if (!outline->is_uneven)
        return become_mistral(config, outline);
    /* Each layer then states its own. */
    TRY(json_put(config, "num_attention_heads", json_integer(1)));
    return json_put(config, "num_key_value_heads", json_integer(1));
}

/* Once a layer goes, a period no longer tells the types. */
static pare_status list_layer_types(json_t *config, const struct outline *outline,
                                    const struct transformer_traits *traits) {
    const char *other = traits->recurrent_layout ? "linear_attention" : "sliding_attention";
    size_t period;
    TRY(transformer_read_period(&period, config, traits));
    if (period)
        json_object_del(config, traits->period_key);
    if (!period || json_field(config, "layer_types"))
        return PARE_OK;
    json_t *list = json_array();
    TRY(json_put(config, "layer_types", list));
    for (size_t layer = 1; layer <= outline->source->layers; layer++)
        TRY(json_push(list, json_string(layer % period ? other : "full_attention")));
    return PARE_OK;
}

static pare_status list_dense_layers(json_t *config, const struct outline *outline) {
    const json_t *source = language_config(outline->source->checkpoint.config);
    struct transformer old = {.sparse_period = 1,
                              .dense_layers = json_field(source, "mlp_only_layers")};
    TRY(config_size(source, "decoder_sparse_step", &old.sparse_period));
    if (old.sparse_period == 1 && !old.dense_layers)
        return PARE_OK;
    json_t *list = json_array();
    TRY(json_put(config, "mlp_only_layers", list));
    for (size_t layer = 0; layer < outline->source->layers; layer++)
        if (outline_keeps_layer(outline, layer) && !transformer_is_sparse(&old, layer))
            TRY(json_push(list, json_integer((json_int_t)outline_layers_before(outline, layer))));
    return json_put(config, "decoder_sparse_step", json_integer(1));
}

pare_status transformer_restate(json_t *config, struct outline *outline,
                                const void *family_traits) {
    const struct transformer_traits *traits = family_traits;
    if (outline_layers_before(outline, SIZE_MAX) < outline->source->layers) {
        TRY(list_layer_types(config, outline, traits));
        TRY(traits->moe_names ? list_dense_layers(config, outline) : PARE_OK);
    }
    if (traits->moe_names && !outline->is_uneven) {
        TRY(config_respell(config, traits->moe_names->keys[0], "num_experts"));
        TRY(config_respell(config, traits->moe_names->keys[0], "num_local_experts"));
    }
    if (traits->windows == LATE_WINDOWS) {
        size_t first = FIRST_WINDOW_LAYER;
        TRY(config_integer(config, "max_window_layers", &first, 0, CONFIG_MAX_SIZE));
        TRY(json_put(config, "max_window_layers",
                     json_integer((json_int_t)outline_layers_before(outline, first))));
    }
    outline_cut_list(outline, config, "layer_types");
    return restate_heads(config, outline, traits);
}
