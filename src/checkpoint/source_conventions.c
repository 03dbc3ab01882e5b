/* The conventions that pare only reads: block FP8 as DeepSeek and Qwen publish it, GPTQ and AWQ.
 * compressed-tensors can hold all that they do. */
#include <strings.h>

#include "checkpoint/convention.h"

static pare_status read_fp8_settings(struct checkpoint *checkpoint, json_t *settings,
                                     const pare_reporter *reporter) {
    const json_t *tile = json_field(settings, "weight_block_size");
    double size = (double)format_traits(FORMAT_FP8_TILED)->tile_rows;
    if (tile && (json_number_value(json_array_get(tile, 0)) != size ||
                 json_number_value(json_array_get(tile, 1)) != size))
        return fail(PARE_UNSUPPORTED,
                    "fp8 is supported only with a weight_block_size of 128 by 128");
    if (json_field(settings, "kv_cache_scheme"))
        convention_ignore_cache(checkpoint, "that of the quant_method fp8", reporter);
    checkpoint->quantization = json_incref(settings);
    return PARE_OK;
}

/* transformers has names of its own for the scales of a tensor. */
static const char *found_name(const struct checkpoint *checkpoint,
                              const struct stored_linear *layer, const char *usual,
                              const char *other) {
    return checkpoint_find(checkpoint, layer->module, other) ? other : usual;
}

static pare_status read_fp8_formats(struct checkpoint *checkpoint, struct stored_linear *layer,
                                    struct arrangement *arrangement) {
    const json_t *settings = checkpoint->quantization;
    bool tiled = json_field(settings, "weight_block_size");
    struct tensor *parts = arrangement->parts;
    layer->weights.rounding.format = tiled ? FORMAT_FP8_TILED : FORMAT_FP8;
    parts[PART_CODES] = codes_part("weight", &layer->weights);
    /* Despite its name, it multiplies. */
    if (tiled)
        parts[PART_STEPS] = steps_part("weight_scale_inv", &layer->weights, FORMAT_F32);
    else
        parts[PART_SCALE] =
            scalar_part(found_name(checkpoint, layer, "weight_scale", "weight_scale_inv"), 0);
    if (layer->role == ROLE_EMBEDDING)
        return PARE_OK;
    if (json_is_text(json_field(settings, "activation_scheme"), "static")) {
        layer->input.format = FORMAT_FP8;
        parts[PART_INPUT_SCALE] =
            scalar_part(found_name(checkpoint, layer, "input_scale", "activation_scale"), 0);
    } else {
        layer->input =
            (struct rounding){.format = FORMAT_FP8_GROUPED,
                              .group = format_traits(layer->weights.rounding.format)->group};
    }
    return PARE_OK;
}

/* Whether the packing is unnamed, or one of two. Newer files name it under "format". */
static bool is_either(const json_t *settings, const char *key, const char *one, const char *other) {
    const char *text = json_text(json_field(settings, json_field(settings, key) ? key : "format"));
    return !text || strcasecmp(text, one) == 0 || strcasecmp(text, other) == 0;
}

static pare_status read_int4_settings(struct checkpoint *checkpoint, json_t *settings,
                                      const pare_reporter *reporter) {
    (void)reporter;
    const char *method = checkpoint->convention->method;
    double group = json_number_value(json_field(settings, "group_size"));
    if (json_number_value(json_field(settings, "bits")) != 4 ||
        (group != -1 && !group_from_file(group)))
        return fail(PARE_UNSUPPORTED,
                    "%s is supported only with 4 bits, and a group_size of -1 or a multiple of 16",
                    method);
    bool usual = checkpoint->convention == &awq_convention
                     ? is_either(settings, "version", "gemm", "gemm")
                     : is_either(settings, "checkpoint_format", "gptq", "gptq_v2");
    if (!usual)
        return fail(PARE_UNSUPPORTED,
                    "%s is supported only in its usual packing: the version gemm, or the "
                    "checkpoint_format gptq or gptq_v2",
                    method);
    checkpoint->quantization = json_incref(settings);
    return PARE_OK;
}

/* The settings' "sym" does not tell, as they may make exceptions for some layers. */
static bool has_middle_zeros(const struct tensor *zeros, unsigned shortfall) {
    for (size_t i = 0; zeros && i < zeros->bytes; i++)
        if (zeros->data[i] != 0x11 * (8 - shortfall))
            return false;
    return true;
}

static pare_status read_int4_formats(struct checkpoint *checkpoint, struct stored_linear *layer,
                                     struct arrangement *arrangement) {
    const json_t *settings = checkpoint->quantization;
    bool awq = checkpoint->convention == &awq_convention;
    unsigned shortfall = !awq && is_either(settings, "checkpoint_format", "gptq", "gptq");
    bool symmetric =
        !awq && has_middle_zeros(checkpoint_find(checkpoint, layer->module, "qzeros"), shortfall);
    size_t rows = layer->weights.rows, columns = layer->weights.columns;
    if (rows % 8 || columns % 8)
        return fail(PARE_BAD_INPUT, "%zu by %zu codes do not make whole words", rows, columns);
    layer->weights.rounding = (struct rounding){
        .format = symmetric ? FORMAT_INT4 : FORMAT_INT4_ASYMMETRIC,
        .group = group_from_file(json_number_value(json_field(settings, "group_size")))};
    size_t groups = rounding_groups(layer->weights.rounding, columns);
    *arrangement = (struct arrangement){
        .parts = {[PART_CODES] = matrix_part("qweight", DTYPE_I32, awq ? columns : columns / 8,
                                             awq ? rows / 8 : rows),
                  [PART_STEPS] = matrix_part("scales", DTYPE_F16, groups, rows),
                  [PART_ZEROS] = matrix_part("qzeros", DTYPE_I32, groups, rows / 8)},
        .order = awq ? ORDER_AWQ : ORDER_GPTQ,
        .zero_shortfall = shortfall,
    };
    return PARE_OK;
}

const struct convention fp8_convention = {"fp8", LAYOUT_COMPRESSED_TENSORS, read_fp8_settings,
                                          .read_formats = read_fp8_formats};
const struct convention gptq_convention = {"gptq", LAYOUT_COMPRESSED_TENSORS, read_int4_settings,
                                           .read_formats = read_int4_formats};
const struct convention awq_convention = {"awq", LAYOUT_COMPRESSED_TENSORS, read_int4_settings,
                                          .read_formats = read_int4_formats};
