#include "checkpoint/convention.h"

#include <math.h>
#include <string.h>

#include "base/names.h"
#include "base/report.h"

static const struct convention *const conventions[] = {&modelopt_convention, &compressed_convention,
                                                       &fp8_convention, &gptq_convention,
                                                       &awq_convention};

const struct convention *convention_of(enum layout layout) {
    for (size_t i = 0; i < COUNT_OF(conventions); i++)
        if (conventions[i]->layout == layout)
            return conventions[i];
    return NULL;
}

static pare_status find_convention(struct checkpoint *checkpoint, const json_t *settings) {
    const char *method = json_text(json_field(settings, "quant_method"));
    /* Model Optimizer's files may have no method, or one that goes on, such as modelopt_fp4. */
    if (method ? strncmp(method, "modelopt", strlen("modelopt")) == 0
               : !settings || json_field(settings, "quant_algo"))
        method = modelopt_convention.method;
    struct name_list known = {0};
    for (size_t i = 0; i < COUNT_OF(conventions); i++) {
        checkpoint->convention = conventions[i];
        if (method && strcmp(method, conventions[i]->method) == 0)
            return PARE_OK;
        name_list_add(&known, conventions[i]->method);
    }
    return fail(PARE_UNSUPPORTED,
                "%s is quantized in the layout '%s', which is not supported; use a dense model, or "
                "one of %s",
                checkpoint->name, method ? method : "unnamed", known.text);
}

pare_status convention_read_settings(struct checkpoint *checkpoint, const pare_reporter *reporter) {
    json_t *settings = json_field(checkpoint->config, "quantization_config");
    if (!settings) /* early llm-compressor */
        settings = json_field(checkpoint->config, "compression_config");
    if (!settings)
        settings = json_field(json_field(checkpoint->config, "text_config"), "quantization_config");
    TRY(find_convention(checkpoint, settings));
    TRY(error_within(checkpoint->convention->read_settings(checkpoint, settings, reporter), "%s",
                     checkpoint->name));
    if (checkpoint->quantization)
        checkpoint->layout = checkpoint->convention->layout;
    else
        checkpoint->convention = NULL;
    return PARE_OK;
}

void convention_ignore_cache(struct checkpoint *checkpoint, const char *kind,
                             const pare_reporter *reporter) {
    checkpoint->cache = (struct cache_settings){0};
    report(reporter, PARE_WARNING,
           "%s asks for a KV cache that pare cannot imitate (%s); it runs with an exact one, and "
           "outputs drop the KV scales",
           checkpoint->name, kind);
}

static bool is_part(const struct tensor *tensor, const char *ending) {
    size_t length = strlen(tensor->name), own = strlen(ending);
    return length >= own && strcmp(tensor->name + length - own, ending) == 0;
}

/* Whether fewer layers have both scales than have keys, in the stack that `scale` is in. */
static bool lacks_scales(const struct checkpoint *checkpoint, const struct tensor *scale) {
    size_t count, stack = strcspn(scale->name, "0123456789"), keys = 0, scales = 0;
    const struct tensor *tensors = tensor_set_all(checkpoint->tensors, &count);
    bool in_layers = checkpoint->convention == &modelopt_convention;
    for (const struct tensor *at = tensors; at < tensors + count; at++)
        if (strncmp(at->name, scale->name, stack) == 0) {
            keys += is_part(at, ".k_proj.weight") || is_part(at, ".k_proj.weight_packed");
            scales += is_part(at, in_layers ? ".k_proj.k_scale" : ".k_scale") ||
                      is_part(at, in_layers ? ".v_proj.v_scale" : ".v_scale");
        }
    return scales < 2 * keys;
}

void convention_find_cache_scales(struct checkpoint *checkpoint, const pare_reporter *reporter) {
    size_t count;
    const struct tensor *tensors = tensor_set_all(checkpoint->tensors, &count);
    for (size_t i = 0; i < count && !format_is_dense(checkpoint->cache.keys); i++) {
        const struct tensor *at = &tensors[i];
        bool is_scale = is_part(at, ".k_scale") || is_part(at, ".v_scale");
        if (is_part(at, ".k_bias"))
            convention_ignore_cache(checkpoint, "affine", reporter);
        else if (is_scale && at->elements > 1)
            convention_ignore_cache(checkpoint, "a scale for each head", reporter);
        else if (is_scale && !checkpoint->cache.has_scales && lacks_scales(checkpoint, at))
            convention_ignore_cache(checkpoint, "some layers lack their scales", reporter);
        else
            checkpoint->cache.has_scales |= is_scale;
    }
}

struct rounding fixed_cache(enum format format) {
    return rounding_for_amax((struct rounding){.format = format}, format_traits(FORMAT_FP8)->range);
}

enum format cache_format(const struct stored_linear *layers, size_t count, enum layer_role role) {
    for (size_t i = 0; i < count; i++)
        if (layers[i].role == role)
            return layers[i].cache.format;
    return FORMAT_F32;
}

size_t group_from_file(double group) {
    return group >= 16 && group <= 1 << 24 && fmod(group, 16) == 0 ? (size_t)group : 0;
}

static bool same_entry(const json_t *a, const json_t *b, const char *key) {
    const json_t *one = json_field(a, key), *other = json_field(b, key);
    return one == other || json_equal(one, other);
}

pare_status add_to_groups(json_t *groups, json_t *group, const char *target) {
    const char *key;
    json_t *known;
    json_object_foreach(groups, key, known) {
        if (same_entry(known, group, "weights") && same_entry(known, group, "input_activations")) {
            json_decref(group);
            return json_push(json_object_get(known, "targets"), json_string(target));
        }
    }
    char name[32];
    snprintf(name, sizeof name, "group_%zu", json_object_size(groups));
    TRY(json_put(groups, name, group));
    return json_push(json_object_get(group, "targets"), json_string(target));
}

bool is_quantization_part(const char *part) {
    static const char *const parts[] = {"weight_scale",
                                        "weight_scale_2",
                                        "weight_scale_inv",
                                        "weight_global_scale",
                                        "weight_shape",
                                        "weight_zero_point",
                                        "weight_g_idx",
                                        "input_scale",
                                        "activation_scale",
                                        "input_global_scale",
                                        "input_zero_point",
                                        "k_scale",
                                        "v_scale",
                                        "q_scale",
                                        "k_bias",
                                        "v_bias",
                                        "scales",
                                        "qzeros",
                                        "g_idx"};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (strcmp(part, parts[i]) == 0)
            return true;
    return false;
}

static pare_status read_cache(struct checkpoint *checkpoint, struct stored_linear *layer) {
    const struct convention *convention = checkpoint->convention;
    enum format format = layer->role == ROLE_KEYS     ? checkpoint->cache.keys
                         : layer->role == ROLE_VALUES ? checkpoint->cache.values
                                                      : FORMAT_F32;
    if (format_is_dense(format))
        return PARE_OK;
    struct stored_linear bare = {layer->module, layer->role, .cache = fixed_cache(format)};
    struct arrangement arrangement;
    if (checkpoint->cache.has_scales || !convention->omits_fixed_cache) {
        convention->arrange(&arrangement, &bare);
        TRY(arrangement_read(checkpoint, &arrangement, &bare));
    }
    layer->cache = bare.cache;
    return PARE_OK;
}

/* Column k of a layer in act-order belongs to another group than k / group. */
static pare_status check_group_order(struct checkpoint *checkpoint,
                                     const struct stored_linear *layer, const char *part) {
    const struct tensor *order = checkpoint_find(checkpoint, layer->module, part);
    if (!order)
        return PARE_OK;
    size_t columns = layer->weights.columns;
    size_t group = rounding_group(layer->weights.rounding, columns);
    bool plain = order->dtype == DTYPE_I32 && order->elements == columns;
    for (size_t i = 0; plain && i < columns; i++)
        plain = memcmp(order->data + 4 * i, &(uint32_t){(uint32_t)(i / group)}, 4) == 0;
    checkpoint_claim(checkpoint, order);
    return plain ? PARE_OK
                 : fail(PARE_UNSUPPORTED,
                        "%s: %s scatters the groups (act-order), which is not supported; start "
                        "from the dense model",
                        order->file, order->name);
}

static pare_status read_quantized(struct checkpoint *checkpoint, struct stored_linear *layer) {
    struct arrangement arrangement = {0};
    TRY(error_within(checkpoint->convention->read_formats(checkpoint, layer, &arrangement),
                     "%s: %s", checkpoint->name, layer->module));
    if (!is_quantized(layer))
        return PARE_OK;
    if (layer->weights.columns % rounding_multiple(layer->weights.rounding))
        return fail(PARE_BAD_INPUT, "%s: %s has %zu inputs, which do not make whole blocks",
                    checkpoint->name, layer->module, layer->weights.columns);
    TRY(arrangement_read(checkpoint, &arrangement, layer));
    TRY(check_group_order(checkpoint, layer, "g_idx"));
    return check_group_order(checkpoint, layer, "weight_g_idx");
}

pare_status convention_read_linear(struct checkpoint *checkpoint, struct stored_linear *layer) {
    const struct tensor *codes = checkpoint_weights(checkpoint, layer->module);
    const struct tensor *extra = checkpoint_find(checkpoint, layer->module, "pre_quant_scale");
    if (extra)
        return fail(PARE_UNSUPPORTED, "%s: %s is not supported; start from the dense model",
                    extra->file, extra->name);
    enum format format;
    bool dense = codes && format_from_dense_dtype(&format, codes->dtype);
    extra = checkpoint_find(checkpoint, layer->module, "weight_scale");
    if (dense &&
        (extra || (extra = checkpoint_find(checkpoint, layer->module, "weight_scale_inv"))))
        return fail(PARE_BAD_INPUT, "%s: %s is there, but %s is %s and not quantized", extra->file,
                    extra->name, codes->name, dtype_name(codes->dtype));
    if (!checkpoint->convention)
        return PARE_OK;
    if (codes && !dense)
        TRY(read_quantized(checkpoint, layer));
    return read_cache(checkpoint, layer);
}
