#include "checkpoint/modelopt.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/names.h"
#include "base/report.h"
#include "base/size.h"

struct modelopt_parts modelopt_parts(const struct scheme *scheme) {
    bool blocked = format_traits(scheme->weights)->block;
    return (struct modelopt_parts){
        .codes = "weight",
        .block_scales = blocked ? "weight_scale" : NULL,
        .scale = blocked ? "weight_scale_2" : "weight_scale",
        .input_scale = format_is_dense(scheme->input) ? NULL : "input_scale",
    };
}

bool modelopt_is_scale(const char *part) {
    static const char *const scales[] = {"weight_scale", "weight_scale_2", "input_scale", "k_scale",
                                         "v_scale",      "k_bias",         "v_bias"};
    for (size_t i = 0; i < COUNT_OF(scales); i++)
        if (strcmp(part, scales[i]) == 0)
            return true;
    return false;
}

static bool is_mixed(const json_t *settings) {
    const char *name = json_text(json_field(settings, "quant_algo"));
    return name && strcasecmp(name, "MIXED_PRECISION") == 0;
}

/* NULL where only the KV cache is quantized. */
static pare_status scheme_of(const struct scheme **scheme, const json_t *settings) {
    const json_t *algo = json_field(settings, "quant_algo"),
                 *group = json_field(settings, "group_size");
    *scheme = NULL;
    if (!algo)
        return PARE_OK;
    const char *name = json_text(algo) ? json_text(algo) : "?";
    struct name_list known = {0};
    for (size_t i = 0; (*scheme = scheme_at(i)); i++) {
        if (strcasecmp((*scheme)->modelopt_name, name) == 0)
            break;
        name_list_add(&known, (*scheme)->modelopt_name);
    }
    if (!*scheme)
        return fail(PARE_UNSUPPORTED, "the quant_algo %s is not supported; pare reads %s", name,
                    known.text);
    size_t block = format_traits((*scheme)->weights)->block;
    if (block && group && json_number_value(group) != (double)block)
        return fail(PARE_UNSUPPORTED, "%s is supported only with a group_size of %zu", name, block);
    return PARE_OK;
}

static pare_status find_settings(struct checkpoint *checkpoint) {
    json_t *inline_settings = json_field(checkpoint->config, "quantization_config");
    if (!inline_settings)
        inline_settings =
            json_field(json_field(checkpoint->config, "text_config"), "quantization_config");
    const char *method = json_text(json_field(inline_settings, "quant_method"));
    if (method ? strncmp(method, "modelopt", strlen("modelopt")) != 0
               : inline_settings && !json_field(inline_settings, "quant_algo"))
        return fail(PARE_UNSUPPORTED,
                    "%s is quantized in the layout '%s', which is not supported; use a dense or a "
                    "Model Optimizer checkpoint",
                    checkpoint->name, method ? method : "unnamed");

    json_t *file;
    TRY(checkpoint_optional_json(checkpoint, MODELOPT_FILE, &file));
    json_t *settings = file ? json_field(file, "quantization") : inline_settings;
    checkpoint->quantization = json_incref(settings);
    bool malformed = file && !json_is_object(settings);
    json_decref(file);
    if (malformed)
        return fail(PARE_BAD_INPUT, "%s: " MODELOPT_FILE " has no \"quantization\" object",
                    checkpoint->name);
    const char *one = json_text(json_field(settings, "quant_algo"));
    const char *other = json_text(json_field(inline_settings, "quant_algo"));
    if (one && other && strcasecmp(one, other) != 0)
        return fail(PARE_BAD_INPUT,
                    "%s: the quant_algo is %s in " MODELOPT_FILE " but %s in config.json",
                    checkpoint->name, one, other);
    return PARE_OK;
}

pare_status modelopt_read_settings(struct checkpoint *checkpoint, const pare_reporter *reporter) {
    TRY(find_settings(checkpoint));
    const json_t *settings = checkpoint->quantization;
    const struct scheme *scheme;
    if (!is_mixed(settings))
        TRY(error_within(scheme_of(&scheme, settings), "%s", checkpoint->name));
    if (json_field(settings, "kv_cache_quant_algo") || json_field(settings, "kv_cache_scheme"))
        report(reporter, PARE_WARNING,
               "%s asks for a quantized KV cache; pare runs it with an exact one, and outputs drop "
               "the KV scales",
               checkpoint->name);
    return PARE_OK;
}

static pare_status require_type(const struct tensor *tensor, enum dtype dtype) {
    if (tensor->dtype == dtype)
        return PARE_OK;
    return fail(PARE_BAD_INPUT, "%s: %s is %s, but the quantization config calls for %s",
                tensor->file, tensor->name, dtype_name(tensor->dtype), dtype_name(dtype));
}

static pare_status read_scale(struct checkpoint *checkpoint, float *scale, const char *module,
                              const char *part) {
    const struct tensor *tensor;
    TRY(checkpoint_require(checkpoint, &tensor, module, part, 0, NULL));
    struct weights value = {.rows = 1, .columns = 1, .codes = tensor->data};
    if (!format_from_dense_dtype(&value.rounding.format, tensor->dtype))
        return require_type(tensor, DTYPE_F32);
    weights_decode(scale, &value);
    if (!isnormal(*scale) || *scale < 0)
        return fail(PARE_BAD_INPUT, "%s: %s is %g, but a scale must be a positive number",
                    tensor->file, tensor->name, *scale);
    return PARE_OK;
}

static pare_status read_quantized(struct checkpoint *checkpoint, struct stored_linear *linear) {
    struct modelopt_parts parts = modelopt_parts(linear->scheme);
    struct weights *weights = &linear->weights;
    enum format format = weights->rounding.format = linear->scheme->weights;
    const struct tensor *tensor = checkpoint_find(checkpoint, linear->module, parts.codes);
    TRY(require_type(tensor, format_traits(format)->code_type));
    if (parts.block_scales && weights->columns % format_traits(format)->block)
        return fail(PARE_BAD_INPUT, "%s: %s has %zu inputs, which do not make whole blocks",
                    tensor->file, tensor->name, weights->columns);
    TRY(checkpoint_require(checkpoint, &tensor, linear->module, parts.codes, 2,
                           (size_t[]){weights->rows, format_code_bytes(format, weights->columns)}));
    weights->codes = tensor->data;
    if (parts.block_scales) {
        TRY(checkpoint_require(
            checkpoint, &tensor, linear->module, parts.block_scales, 2,
            (size_t[]){weights->rows, format_scale_bytes(format, weights->columns)}));
        TRY(require_type(tensor, DTYPE_F8_E4M3));
        weights->block_scales = tensor->data;
    }
    TRY(read_scale(checkpoint, &weights->rounding.scale, linear->module, parts.scale));
    linear->input.format = linear->scheme->input;
    if (parts.input_scale)
        TRY(read_scale(checkpoint, &linear->input.scale, linear->module, parts.input_scale));
    return PARE_OK;
}

pare_status modelopt_read_linear(struct checkpoint *checkpoint, struct stored_linear *linear) {
    const char *module = linear->module;
    const struct tensor *codes = checkpoint_find(checkpoint, module, "weight");
    const struct tensor *extra = checkpoint_find(checkpoint, module, "pre_quant_scale");
    if (extra)
        return fail(PARE_UNSUPPORTED, "%s: %s is not supported", extra->file, extra->name);
    const json_t *settings = checkpoint->quantization;
    if (settings) {
        checkpoint_claim(checkpoint, checkpoint_find(checkpoint, module, "k_scale"));
        checkpoint_claim(checkpoint, checkpoint_find(checkpoint, module, "v_scale"));
    }
    enum format dense;
    if (codes && format_from_dense_dtype(&dense, codes->dtype)) {
        if ((extra = checkpoint_find(checkpoint, module, "weight_scale")))
            return fail(PARE_BAD_INPUT, "%s: %s is there, but %s is %s and not quantized",
                        extra->file, extra->name, codes->name, dtype_name(codes->dtype));
        return PARE_OK;
    }
    if (!codes)
        return PARE_OK;
    if (is_mixed(settings))
        settings = json_field(json_field(settings, "quantized_layers"), module);
    TRY(error_within(scheme_of(&linear->scheme, settings), "%s: %s", checkpoint->name, module));
    return linear->scheme ? read_quantized(checkpoint, linear) : PARE_OK;
}

bool modelopt_promises_codes(const struct checkpoint *checkpoint, const char *module) {
    const json_t *settings = checkpoint->quantization;
    if (is_mixed(settings))
        return json_field(json_field(settings, "quantized_layers"), module);
    const json_t *excluded = json_field(settings, "exclude_modules");
    if (!excluded)
        excluded = json_field(settings, "ignore");
    for (size_t i = 0; i < json_array_size(excluded); i++) {
        /* As vLLM matches them. */
        const char *pattern = json_text(json_array_get(excluded, i));
        if (pattern && (strstr(module, pattern) || fnmatch(pattern, module, 0) == 0))
            return false;
    }
    return json_field(settings, "quant_algo");
}

/* NULL for a dense format, or when memory is short. */
static json_t *describe_format(enum format format) {
    const struct format_traits *traits = format_traits(format);
    if (format_is_dense(format))
        return NULL;
    return json_pack("{sb sI ss so*}", "dynamic", false, "num_bits", (json_int_t)traits->code_bits,
                     "type", "float", "group_size",
                     traits->block ? json_integer((json_int_t)traits->block) : NULL);
}

/* Runtimes pick their parser by this name. */
static json_t *producer(void) {
    return json_pack("{ss ss}", "name", "modelopt", "version", "0.47.0");
}

pare_status modelopt_write_settings(const char *folder, json_t *config, const struct scheme *scheme,
                                    json_t *excluded_modules) {
    json_t *group = json_pack(format_is_dense(scheme->input) ? "{so* so s[s]}" : "{so so s[s]}",
                              "input_activations", describe_format(scheme->input), "weights",
                              describe_format(scheme->weights), "targets", "Linear");
    TRY(json_put(config, "quantization_config",
                 json_pack("{s{so} sO ss so ss}", "config_groups", "group_0", group, "ignore",
                           excluded_modules, "quant_algo", scheme->modelopt_name, "producer",
                           producer(), "quant_method", "modelopt")));

    char path[PATH_MAX];
    TRY(path_join(path, folder, MODELOPT_FILE));
    json_int_t block = (json_int_t)format_traits(scheme->weights)->block;
    json_t *file =
        json_pack("{so s{ss sn so* sO}}", "producer", producer(), "quantization", "quant_algo",
                  scheme->modelopt_name, "kv_cache_quant_algo", "group_size",
                  block ? json_integer(block) : NULL, "exclude_modules", excluded_modules);
    pare_status status = json_write(path, file);
    json_decref(file);
    return status;
}
