/* Writes the settings of compressed-tensors. */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "checkpoint/compressed.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

static json_t *describe_group(const struct stored_linear *layer) {
    struct rounding weights = compressed_equivalent(layer->weights.rounding);
    struct rounding input = layer_input(layer);
    return json_pack("{s[] ss so so sn}", "targets", "format", compressed_format(weights, input),
                     "weights", compressed_arguments(weights, false), "input_activations",
                     compressed_arguments(input, true), "output_activations");
}

const struct stored_linear *compressed_lead(const struct stored_linear *layers, size_t count) {
    const struct stored_linear *first = NULL;
    for (const struct stored_linear *at = layers; at < layers + count; at++) {
        if (is_quantized(at) && is_expert(at))
            return at;
        first = !first && is_quantized(at) ? at : first;
    }
    return first;
}

/* The class stands for all layers of a uniform model. In vLLM the head is of another class. */
static pare_status add_layer(json_t *groups, const struct stored_linear *layer, bool uniform) {
    if (uniform && layer->role != ROLE_HEAD && layer->role != ROLE_EMBEDDING)
        return json_object_size(groups) ? PARE_OK
                                        : add_to_groups(groups, describe_group(layer), "Linear");
    char alias[PATH_MAX];
    TRY(compressed_alias(alias, layer->module));
    TRY(add_to_groups(groups, describe_group(layer), layer->module));
    return *alias ? add_to_groups(groups, describe_group(layer), alias) : PARE_OK;
}

static pare_status list_groups(json_t *groups, const struct folder_contents *contents) {
    const struct stored_linear *layers = contents->layers, *end = layers + contents->layer_count;
    const struct stored_linear *lead = compressed_lead(layers, contents->layer_count);
    bool uniform = true;
    if (!lead)
        return PARE_OK;
    for (const struct stored_linear *at = layers; at < end; at++)
        uniform &= !is_quantized(at) || same_formats(at, lead);
    TRY(add_layer(groups, lead, uniform));
    for (const struct stored_linear *at = layers; at < end; at++)
        if (is_quantized(at) && at != lead)
            TRY(add_layer(groups, at, uniform));
    return PARE_OK;
}

/* The pattern for a part beside the language model, such as a vision tower; else empty. Runtimes
 * each have their own names for what is inside it. */
static void pattern_of_tower(char pattern[static PATH_MAX], const char *module,
                             const struct folder_contents *contents) {
    const char *root = module + (strncmp(module, "model.", 6) == 0 ? 6 : 0);
    int length = (int)size_min(strspn(root, NAME_CHARACTERS), 256);
    bool apart = root[length] == '.';
    snprintf(pattern, PATH_MAX, "%.*s.", length, root);
    for (size_t i = 0; apart && i < contents->layer_count; i++)
        apart = !strstr(contents->layers[i].module, pattern);
    if (apart)
        snprintf(pattern, PATH_MAX, "re:(.*\\.)?%.*s\\.", length, root);
    else
        *pattern = 0;
}

static pare_status ignore_module(json_t *ignored, const char *module) {
    const char *dot = strrchr(module, '.');
    char pattern[PATH_MAX];
    /* vLLM asks about stacked experts by the names that they would have one by one. */
    if (dot && strcmp(dot, ".experts") == 0) {
        TRY(path_format(pattern, "re:%s(\\.|$)", module));
        module = pattern;
    }
    return json_push(ignored, json_string(module));
}

static pare_status list_ignored(json_t *ignored, const struct folder_contents *contents) {
    for (size_t i = 0; i < json_array_size(contents->excluded); i++) {
        const char *module = json_string_value(json_array_get(contents->excluded, i));
        char tower[PATH_MAX], alias[PATH_MAX];
        pattern_of_tower(tower, module, contents);
        TRY(compressed_alias(alias, module));
        if (!*tower)
            TRY(ignore_module(ignored, module));
        else if (!json_is_text(json_array_get(ignored, json_array_size(ignored) - 1), tower))
            TRY(json_push(ignored, json_string(tower)));
        if (*alias && !*tower)
            TRY(ignore_module(ignored, alias));
    }
    return PARE_OK;
}

static const char *overall_format(json_t *groups) {
    const char *format = NULL, *name;
    json_t *group;
    json_object_foreach(groups, name, group) {
        const char *own = json_text(json_field(group, "format"));
        format = !format || strcmp(format, own) == 0 ? own : "mixed-precision";
    }
    return format ? format : "dense";
}

pare_status compressed_write_settings(const char *folder, json_t *config,
                                      const struct folder_contents *contents) {
    (void)folder;
    struct rounding cache = {.format =
                                 cache_format(contents->layers, contents->layer_count, ROLE_KEYS)};
    TRY(json_put(config, "quantization_config",
                 json_pack("{ss sn ss s{} s[] so}", "quant_method", "compressed-tensors", "format",
                           "quantization_status", "compressed", "config_groups", "ignore",
                           "kv_cache_scheme", compressed_arguments(cache, true))));
    json_t *settings = json_field(config, "quantization_config");
    json_t *groups = json_field(settings, "config_groups");
    TRY(list_groups(groups, contents));
    TRY(list_ignored(json_field(settings, "ignore"), contents));
    return json_put(settings, "format", json_string(overall_format(groups)));
}
