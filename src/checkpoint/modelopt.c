#include "checkpoint/modelopt.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "base/names.h"

#define DEFAULT_INT4_GROUP 128

/* Of two with one label, the first is for settings that give no group_size. */
static const struct modelopt_scheme schemes[] = {
    {"NVFP4", FORMAT_NVFP4, .input = FORMAT_NVFP4},
    {"W4A16_NVFP4", FORMAT_NVFP4, .input = FORMAT_F32},
    {"W4A16_NVFP4", FORMAT_NVFP4_32, .input = FORMAT_F32},
    {"W4A8_NVFP4_FP8", FORMAT_NVFP4_32, .input = FORMAT_FP8},
    {"FP8", FORMAT_FP8, .input = FORMAT_FP8},
    {"FP8_PER_CHANNEL_PER_TOKEN", FORMAT_FP8_GROUPED, FORMAT_FP8_GROUPED, "channel", "token"},
    /* TensorRT-LLM knows only this spelling, and vLLM takes any. */
    {"fp8_pb_wo", FORMAT_FP8_TILED, FORMAT_F32, "block", NULL},
    {"MXFP8", FORMAT_MXFP8, FORMAT_MXFP8, "group", "group"},
    {"MXFP4", FORMAT_MXFP4, FORMAT_MXFP4, "group", "group"},
    {"W4A16_MXFP4", FORMAT_MXFP4, FORMAT_F32, "group", NULL},
    {"W4A8_MXFP4_FP8", FORMAT_MXFP4, .input = FORMAT_FP8},
    {"W8A16", FORMAT_INT8, .input = FORMAT_F32},
    {"W8A8_SQ_PER_CHANNEL", FORMAT_INT8, FORMAT_INT8_TENSOR, "channel", NULL},
    {"W4A16_AWQ", FORMAT_INT4, .input = FORMAT_F32},
    {"W4A8_AWQ", FORMAT_INT4, .input = FORMAT_FP8},
    /* Only read, and only where all smoothing was folded away. */
    {"NVFP4_AWQ", FORMAT_NVFP4, .input = FORMAT_NVFP4},
};

static const struct {
    const char *label;
    enum format keys, values;
} caches[] = {
    {"FP8", FORMAT_FP8, FORMAT_FP8},
    {"NVFP4", FORMAT_NVFP4, FORMAT_NVFP4},
    {"FP8_K_NVFP4_V", FORMAT_FP8, FORMAT_NVFP4},
};

const char *modelopt_cache_label(enum format keys, enum format values) {
    for (size_t i = 0; i < COUNT_OF(caches); i++)
        if (caches[i].keys == keys && caches[i].values == values)
            return caches[i].label;
    return NULL;
}

const struct modelopt_scheme *modelopt_scheme(const struct stored_linear *layer) {
    struct rounding weights = layer->weights.rounding;
    /* INT4 comes in groups and in pairs of rows. All else that has a choice goes by the row. */
    if (weights.format == FORMAT_INT4 ? !weights.group || layer->weights.rows % 2 : weights.group)
        return NULL;
    const struct modelopt_scheme *same_weights = NULL;
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (schemes[i].weights != weights.format)
            continue;
        if (rounding_alike(layer_input(layer), (struct rounding){.format = schemes[i].input}))
            return &schemes[i];
        same_weights = &schemes[i];
    }
    return layer->role == ROLE_EMBEDDING ? same_weights : NULL;
}

static struct tensor arrange_steps(const struct weights *weights) {
    struct tensor steps = steps_part("weight_scale", weights, FORMAT_F32);
    const struct format_traits *format = format_traits(weights->rounding.format);
    if (format->tile_rows)
        return (struct tensor){steps.name, steps.dtype, .rank = 4,
                               .shape = {steps.shape[0], 1, steps.shape[1], 1}};
    steps.rank = format->group || weights->rounding.group ? 2 : 1;
    return steps;
}

static bool arrange(struct arrangement *arrangement, const struct stored_linear *layer) {
    const struct weights *weights = &layer->weights;
    enum format format = weights->rounding.format, input = layer_input(layer).format;
    struct tensor *parts = arrangement->parts;
    *arrangement = (struct arrangement){.parts[PART_CACHE_SCALE] = cache_part(layer, 0)};
    if (!is_quantized(layer))
        return format_is_dense(input);
    bool has_steps = format_traits(format)->grids;
    parts[PART_CODES] = codes_part("weight", weights);
    if (has_steps)
        parts[PART_STEPS] = arrange_steps(weights);
    if (format_has_scale(format))
        parts[PART_SCALE] = scalar_part(has_steps ? "weight_scale_2" : "weight_scale", 0);
    if (format_has_scale(input))
        parts[PART_INPUT_SCALE] = scalar_part("input_scale", 0);
    if (format == FORMAT_INT4) {
        arrangement->order = ORDER_ROW_PAIRS;
        parts[PART_CODES] = matrix_part("weight", DTYPE_U8, weights->rows / 2, weights->columns);
    }
    if (format == FORMAT_INT4 && input == FORMAT_FP8)
        parts[PART_FP8_SCALE] = scalar_part("weight_scale_2", 0);
    return modelopt_scheme(layer);
}

static bool is_mixed(const json_t *settings) {
    const char *label = json_text(json_field(settings, "quant_algo"));
    return label && strcasecmp(label, MODELOPT_MIXED) == 0;
}

/* Older files have it only among their config_groups. 0 if it is not given. */
static double stated_group(const json_t *settings) {
    const json_t *group = json_field(settings, "group_size");
    const json_t *first = json_field(json_field(settings, "config_groups"), "group_0");
    return json_number_value(group ? group
                                   : json_field(json_field(first, "weights"), "group_size"));
}

static bool takes_group(struct rounding *weights, double group) {
    size_t own = format_traits(weights->format)->group;
    if (weights->format != FORMAT_INT4)
        return !own || group == 0 || group == (double)own;
    weights->group = group == 0 ? DEFAULT_INT4_GROUP : group_from_file(group);
    return weights->group;
}

/* Leaves the layer alone where only the KV cache is quantized. */
static pare_status read_scheme(struct stored_linear *layer, const json_t *settings) {
    const json_t *algo = json_field(settings, "quant_algo");
    if (!algo)
        return PARE_OK;
    const char *label = json_text(algo) ? json_text(algo) : "?";
    struct name_list known = {0};
    bool listed = false;
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        struct rounding weights = {.format = schemes[i].weights};
        if (!i || strcmp(schemes[i].label, schemes[i - 1].label) != 0)
            name_list_add(&known, schemes[i].label);
        if (strcasecmp(schemes[i].label, label) != 0)
            continue;
        listed = true;
        if (takes_group(&weights, stated_group(settings))) {
            layer->weights.rounding = weights;
            layer->input.format = layer->role == ROLE_EMBEDDING ? FORMAT_F32 : schemes[i].input;
            return PARE_OK;
        }
    }
    if (listed)
        return fail(PARE_UNSUPPORTED, "%s is not supported with a group_size of %g", label,
                    stated_group(settings));
    return fail(PARE_UNSUPPORTED, "the quant_algo %s is not supported; pare reads %s", label,
                known.text);
}

static pare_status read_formats(struct checkpoint *checkpoint, struct stored_linear *layer,
                                struct arrangement *arrangement) {
    const json_t *settings = checkpoint->quantization;
    if (is_mixed(settings))
        settings = json_field(json_field(settings, "quantized_layers"), layer->module);
    TRY(read_scheme(layer, settings));
    if (!arrange(arrangement, layer))
        return fail(PARE_BAD_INPUT, "INT4 pairs its rows, but there are %zu", layer->weights.rows);
    return PARE_OK;
}

static void read_cache(struct checkpoint *checkpoint, const pare_reporter *reporter) {
    const json_t *algo = json_field(checkpoint->quantization, "kv_cache_quant_algo");
    if (!algo && !(algo = json_field(checkpoint->quantization, "kv_cache_scheme")))
        return;
    bool is_fp8 = json_is_text(json_field(algo, "type"), "float") &&
                  json_number_value(json_field(algo, "num_bits")) == 8;
    const char *label = is_fp8 ? "FP8" : json_text(algo) ? json_text(algo) : "?";
    for (size_t i = 0; i < COUNT_OF(caches); i++)
        if (strcasecmp(caches[i].label, label) == 0) {
            checkpoint->cache = (struct cache_settings){caches[i].keys, caches[i].values, false};
            return;
        }
    convention_ignore_cache(checkpoint, label, reporter);
}

static pare_status read_settings(struct checkpoint *checkpoint, json_t *in_config,
                                 const pare_reporter *reporter) {
    json_t *file;
    TRY(checkpoint_optional_json(checkpoint, MODELOPT_FILE, &file));
    json_t *settings = file ? json_field(file, "quantization") : in_config;
    checkpoint->quantization = json_incref(settings);
    bool malformed = file && !json_is_object(settings);
    json_decref(file);
    if (malformed)
        return fail(PARE_BAD_INPUT, MODELOPT_FILE " has no \"quantization\" object");
    const char *one = json_text(json_field(settings, "quant_algo"));
    const char *other = json_text(json_field(in_config, "quant_algo"));
    if (one && other && strcasecmp(one, other) != 0)
        return fail(PARE_BAD_INPUT,
                    "the quant_algo is %s in " MODELOPT_FILE " but %s in config.json", one, other);
    read_cache(checkpoint, reporter);
    return is_mixed(settings) ? PARE_OK : read_scheme(&(struct stored_linear){0}, settings);
}

static bool promises_codes(const struct checkpoint *checkpoint, const struct stored_linear *layer) {
    const json_t *settings = checkpoint->quantization;
    if (is_mixed(settings))
        return json_field(json_field(settings, "quantized_layers"), layer->module);
    const json_t *excluded = json_field(settings, "exclude_modules");
    if (!excluded)
        excluded = json_field(settings, "ignore");
    for (size_t i = 0; i < json_array_size(excluded); i++) {
        /* As vLLM matches them. */
        const char *pattern = json_text(json_array_get(excluded, i));
        if (pattern && (strstr(layer->module, pattern) || fnmatch(pattern, layer->module, 0) == 0))
            return false;
    }
    return json_field(settings, "quant_algo");
}

const struct convention modelopt_convention = {
    "modelopt",     LAYOUT_MODELOPT, read_settings,           read_formats,
    promises_codes, arrange,         modelopt_write_settings, .omits_fixed_cache = true,
};
