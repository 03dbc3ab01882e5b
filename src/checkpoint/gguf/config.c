/* From a file's keys to the config that Hugging Face would give the model. */
#include "checkpoint/gguf/derivation.h"
#include "checkpoint/gguf/gguf.h"
#include "checkpoint/modeling.h"

/* *heads are the first layer's. */
static pare_status derive_layers(const struct derivation *d, size_t count, size_t *heads) {
    json_t *list = json_array();
    TRY(json_put(d->config, BLOCK_CONFIGS, list));
    for (size_t i = 0; i < count; i++) {
        struct gguf_layer sizes;
        TRY(read_layer_size(d, "attention.head_count", i, &sizes.heads));
        TRY(read_layer_size(d, "attention.head_count_kv", i, &sizes.kv_heads));
        TRY(read_layer_size(d, "feed_forward_length", i, &sizes.inner));
        if (sizes.heads && (!sizes.kv_heads || !sizes.inner))
            return fail(PARE_UNSUPPORTED,
                        "its layer %zu has %zu heads, %zu for keys and an MLP of %zu, which pare "
                        "would not compute as llama.cpp does",
                        i, sizes.heads, sizes.kv_heads, sizes.inner);
        *heads = i ? *heads : sizes.heads;
        TRY(json_push(list,
                      json_pack("{s{sb so so} s{sb so}}", "attention", "no_op", !sizes.heads,
                                "num_attention_heads", json_count(sizes.heads),
                                "num_key_value_heads", json_count(sizes.kv_heads), "ffn", "no_op",
                                !sizes.inner, "intermediate_size", json_count(sizes.inner))));
    }
    /* Configs need these, though every layer has its own. */
    TRY(put_size(d, "intermediate_size", 1));
    TRY(put_size(d, "num_attention_heads", 1));
    return put_size(d, "num_key_value_heads", 1);
}

static pare_status derive_even_layers(const struct derivation *d, size_t *heads) {
    if (!d->architecture->has_experts || json_field(d->keys, "feed_forward_length"))
        TRY(carry_size(d, "intermediate_size", "feed_forward_length", &(size_t){0}));
    TRY(carry_size(d, "num_attention_heads", "attention.head_count", heads));
    return carry_size(d, "num_key_value_heads", "attention.head_count_kv", &(size_t){*heads});
}

static pare_status derive_sizes(const struct derivation *d) {
    size_t layers = 0, width = 0, heads = 0, *head_size = &d->source->geometry.head_size;
    TRY(carry_size(d, "num_hidden_layers", "block_count", &layers));
    TRY(carry_size(d, "max_position_embeddings", "context_length", &(size_t){0}));
    TRY(carry_size(d, "hidden_size", "embedding_length", &width));
    if (layers > MOST_LAYERS)
        return fail(PARE_UNSUPPORTED, "it has %zu layers, and pare takes %d", layers, MOST_LAYERS);
    enum mixer mixer = d->architecture->mixer;
    TRY(d->architecture->is_uneven ? derive_layers(d, layers, &heads)
        : mixer == MAMBA_TOO       ? derive_pattern(d, layers, &heads)
                                   : derive_even_layers(d, &heads));
    d->source->geometry.width = width;
    if (!heads)
        return fail(PARE_UNSUPPORTED, "its first layer has no attention, which llama.cpp needs");
    *head_size = width / heads;
    TRY(carry_size(d, "head_dim", "attention.key_length", head_size));
    size_t values = width / heads, rotated = *head_size;
    TRY(read_size(d, "attention.value_length", &values));
    if (mixer != MAMBA_TOO)
        TRY(read_size(d, "rope.dimension_count", &rotated));
    if (mixer == DELTA_TOO)
        TRY(json_put(d->config, "partial_rotary_factor",
                     json_real((double)rotated / (double)*head_size)));
    if (values != *head_size || (mixer != DELTA_TOO && rotated != *head_size) || *head_size % 2)
        return fail(PARE_UNSUPPORTED,
                    "its keys have %zu values a head, its values %zu, and %zu are rotated; pare "
                    "needs one even number for all three",
                    *head_size, values, rotated);
    return derive_blocks(d, layers, heads);
}

/* Whether a key gives YaRN another gain, or other bounds, than it has by default. */
static bool tunes_yarn(const struct derivation *d) {
    static const struct {
        const char *key;
        double usual;
    } settings[] = {{"rope.scaling.attn_factor", 1},     {"rope.scaling.yarn_attn_factor", 1},
                    {"rope.scaling.yarn_ext_factor", 1}, {"rope.scaling.yarn_beta_fast", 32},
                    {"rope.scaling.yarn_beta_slow", 1},  {"rope.scaling.yarn_log_multiplier", 0}};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const json_t *value = json_field(d->keys, settings[i].key);
        if (value && json_number_value(value) != settings[i].usual)
            return true;
    }
    return false;
}

static pare_status derive_scaling(const struct derivation *d, json_t *scaling, double theta) {
    const struct gguf_tensor *factors =
        gguf_file_find(&d->source->file, ROPE_FACTORS_STEM ".weight");
    const json_t *named = json_field(d->keys, "rope.scaling.type");
    const char *type = json_text(named) ? json_text(named) : "linear";
    double factor = json_number_value(json_field(d->keys, "rope.scaling.factor"));
    if (factor == 0)
        factor = json_number_value(json_field(d->keys, "rope.scale_linear"));
    bool scales = strcmp(type, "none") != 0 && factor != 0 && factor != 1;
    bool is_yarn = strcmp(type, "yarn") == 0;
    if ((scales && (factors || (!is_yarn && strcmp(type, "linear") != 0))) || tunes_yarn(d))
        return fail(PARE_UNSUPPORTED,
                    "its RoPE scaling is not supported; pare knows one of linear, yarn "
                    "and " ROPE_FACTORS_STEM " at a time, without an attn_factor or betas");
    if (factors && (factors->type->format != FORMAT_F32 || factors->rows != 1 ||
                    factors->columns != d->source->geometry.head_size / 2))
        return fail(PARE_BAD_INPUT, "%s must hold %zu values in f32", factors->name,
                    d->source->geometry.head_size / 2);
    if (factors)
        return derive_llama3_scaling(scaling, factors, theta);
    if (!scales)
        return PARE_OK;
    TRY(json_put(scaling, "rope_type", json_string(type)));
    TRY(json_put(scaling, "factor", json_real(factor)));
    if (!is_yarn)
        return PARE_OK;
    size_t original = 0;
    TRY(read_size(d, "context_length", &original));
    TRY(read_size(d, "rope.scaling.original_context_length", &original));
    return json_put(scaling, "original_max_position_embeddings", json_count(original));
}

static pare_status derive_numbers(const struct derivation *d) {
    double epsilon = 0, theta = 10000;
    TRY(read_positive(d, "attention.layer_norm_rms_epsilon", &epsilon));
    if (d->architecture->mixer == MAMBA_TOO)
        return json_put(d->config, "layer_norm_epsilon", json_real(epsilon));
    TRY(read_positive(d, "rope.freq_base", &theta));
    TRY(json_put(d->config, "rms_norm_eps", json_real(epsilon)));
    TRY(json_put(d->config, "rope_theta", json_real(theta)));
    json_t *scaling = json_object();
    TRY(json_put(d->config, "rope_scaling", scaling));
    TRY(derive_scaling(d, scaling, theta));
    if (!json_object_size(scaling))
        json_object_del(d->config, "rope_scaling");
    return PARE_OK;
}

static pare_status put_presence(const struct derivation *d, const char *name, const char *ending) {
    bool is_there = false;
    for (size_t i = 0; i < d->source->file.tensor_count; i++)
        is_there |= strstr(d->source->file.tensors[i].name, ending) != NULL;
    return json_put(d->config, name, json_boolean(is_there));
}

/* What no key says, and only the tensors show. */
static pare_status derive_from_tensors(const struct derivation *d) {
    const struct gguf_file *file = &d->source->file;
    const struct gguf_tensor *embedding = gguf_file_find(file, EMBEDDING_STEM ".weight");
    if (!embedding)
        return fail(PARE_BAD_INPUT, "the tensor " EMBEDDING_STEM ".weight is missing");
    enum format format = embedding->type->format;
    TRY(put_size(d, "vocab_size", embedding->rows));
    TRY(json_put(d->config, "tie_word_embeddings",
                 json_boolean(!gguf_file_find(file, HEAD_STEM ".weight"))));
    if (d->architecture->takes_output_bias)
        TRY(put_presence(d, "attention_bias", ".attn_q.bias"));
    if (d->architecture->takes_output_bias || d->architecture->mixer == MAMBA_TOO)
        TRY(put_presence(d, "mlp_bias", ".ffn_up.bias"));
    return json_put(d->config, "torch_dtype",
                    json_string(format == FORMAT_BF16  ? "bfloat16"
                                : format == FORMAT_F16 ? "float16"
                                                       : "float32"));
}

static pare_status derive(const struct derivation *d) {
    TRY(derive_sizes(d));
    TRY(derive_numbers(d));
    return derive_from_tensors(d);
}

static const char *uneven_family(const struct gguf_file *file) {
    bool is_qwen2 = gguf_file_find(file, "blk.0.attn_q.bias") &&
                    !gguf_file_find(file, "blk.0.attn_output.bias");
    return is_qwen2 ? "qwen2" : "llama";
}

pare_status derive_config(json_t **config, struct gguf_source *source) {
    const struct architecture *architecture = source->geometry.architecture;
    char prefix[GGUF_NAME_MAX];
    snprintf(prefix, sizeof prefix, "%s.", architecture->name);
    /* json_put reports a failure of this. */
    *config =
        architecture->is_uneven
            ? json_pack("{ss ss}", "model_type", uneven_family(&source->file), "hidden_act", "silu")
            : json_pack("{s[s] ss ss}", "architectures", architecture->hugging_face_class,
                        "model_type", architecture->family, "hidden_act", "silu");
    json_t *keys;
    pare_status status = gguf_file_keys(&keys, &source->file, prefix);
    if (status == PARE_OK)
        status = derive(&(struct derivation){source, architecture, keys, *config});
    json_decref(keys);
    return status;
}
