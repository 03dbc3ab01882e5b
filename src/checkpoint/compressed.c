#include "checkpoint/compressed.h"

#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/file.h"

#define PATTERN_PREFIX "re:"

static void arrange_words(struct arrangement *arrangement, const struct weights *weights) {
    const struct format_traits *format = format_traits(weights->rounding.format);
    struct tensor *parts = arrangement->parts;
    arrangement->order = format->bits == 8 ? ORDER_OFFSET_BYTES : ORDER_ROWS;
    parts[PART_CODES] = matrix_part("weight_packed", DTYPE_I32, weights->rows,
                                    divide_up(weights->columns, 32 / format->bits));
    parts[PART_SHAPE] = (struct tensor){"weight_shape", DTYPE_I64, .rank = 1, .shape = {2}};
    if (format->grids->has_offsets)
        parts[PART_ZEROS] = matrix_part("weight_zero_point", DTYPE_I32, divide_up(weights->rows, 8),
                                        rounding_groups(weights->rounding, weights->columns));
}

static void arrange_weights(struct arrangement *arrangement, const struct weights *weights,
                            bool in_words) {
    enum format format = weights->rounding.format;
    bool fp4 = format_traits(format)->element == ELEMENT_E2M1;
    struct tensor *parts = arrangement->parts;
    parts[PART_CODES] = codes_part(fp4 ? "weight_packed" : "weight", weights);
    if (format_traits(format)->grids)
        parts[PART_STEPS] = steps_part("weight_scale", weights, weights->rounding.step_type);
    if (format_has_scale(format))
        parts[PART_SCALE] = scalar_part(fp4 ? "weight_global_scale" : "weight_scale", 1);
    if (in_words) {
        arrange_words(arrangement, weights);
    } else if (format == FORMAT_INT4) {
        arrangement->order = ORDER_WHOLE_BYTES;
        parts[PART_CODES] = matrix_part("weight", DTYPE_I8, weights->rows, weights->columns);
    }
}

static bool arrange_as(struct arrangement *arrangement, const struct stored_linear *layer,
                       bool in_words) {
    struct weights weights = layer->weights;
    struct rounding input = layer_input(layer);
    weights.rounding = compressed_equivalent(weights.rounding);
    *arrangement = (struct arrangement){.parts[PART_CACHE_SCALE] = cache_part(layer, 1),
                                        .scales_divide = true,
                                        .cache_on_attention = true};
    if (!compressed_holds(weights.rounding, false) || !compressed_holds(input, true))
        return false;
    if (!is_quantized(layer))
        return format_is_dense(input.format);
    arrange_weights(arrangement, &weights, in_words);
    if (format_has_scale(input.format))
        arrangement->parts[PART_INPUT_SCALE] =
            scalar_part(input.format == FORMAT_NVFP4 ? "input_global_scale" : "input_scale", 1);
    return true;
}

static bool arrange(struct arrangement *arrangement, const struct stored_linear *layer) {
    const char *format =
        compressed_format(compressed_equivalent(layer->weights.rounding), layer_input(layer));
    return arrange_as(arrangement, layer, strcmp(format, "pack-quantized") == 0);
}

pare_status compressed_alias(char alias[static PATH_MAX], const char *module) {
    static const char *const renamed[][2] = {{"language_model.model.", "model.language_model."},
                                             {"language_model.lm_head", "lm_head"},
                                             {"backbone.", "model."}};
    *alias = 0;
    for (size_t i = 0; i < COUNT_OF(renamed); i++)
        if (strncmp(module, renamed[i][0], strlen(renamed[i][0])) == 0)
            return path_format(alias, "%s%s", renamed[i][1], module + strlen(renamed[i][0]));
    return PARE_OK;
}

/* As Python's re.match. NULL if the expression is malformed. */
static pcre2_code *compile(const char *target) {
    int error;
    PCRE2_SIZE offset;
    return pcre2_compile((PCRE2_SPTR)target + strlen(PATTERN_PREFIX), PCRE2_ZERO_TERMINATED,
                         PCRE2_ANCHORED, &error, &offset, NULL);
}

static bool matches(const char *target, const char *module, const char *alias) {
    pcre2_code *code = compile(target);
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    bool found = false;
    for (const char *const *name = (const char *[]){module, alias, ""}; **name && !found; name++)
        found = pcre2_match(code, (PCRE2_SPTR)*name, PCRE2_ZERO_TERMINATED, 0, 0, data, NULL) >= 0;
    pcre2_match_data_free(data);
    pcre2_code_free(code);
    return found;
}

/* An index holds values by the target: {"names": {...}, "patterns": {...}}. A mixture of experts
 * can have many thousand names. */
static pare_status index_targets(json_t *index, const json_t *targets, json_t *value) {
    for (size_t i = 0; i < json_array_size(targets); i++) {
        const char *target = json_text(json_array_get(targets, i));
        if (!target)
            return fail(PARE_BAD_INPUT, "targets and ignore must be lists of names");
        bool is_pattern = strncmp(target, PATTERN_PREFIX, strlen(PATTERN_PREFIX)) == 0;
        pcre2_code *code = is_pattern ? compile(target) : NULL;
        if (is_pattern && !code)
            return fail(PARE_BAD_INPUT, "the target '%s' is no regular expression", target);
        pcre2_code_free(code);
        TRY(json_put(json_field(index, is_pattern ? "patterns" : "names"), target,
                     json_incref(value)));
    }
    return PARE_OK;
}

/* In the library's order: the name, the pattern that sorts first, the class. */
static const json_t *look_up(const json_t *index, const struct stored_linear *layer) {
    json_t *names = json_field(index, "names"), *value, *found = NULL;
    char alias[PATH_MAX];
    if (compressed_alias(alias, layer->module) != PARE_OK)
        *alias = 0;
    if ((value = json_field(names, layer->module)) || (value = json_field(names, alias)))
        return value;
    const char *pattern, *first = NULL;
    json_object_foreach(json_field(index, "patterns"), pattern, value) {
        if ((!first || strcmp(pattern, first) < 0) && matches(pattern, layer->module, alias)) {
            first = pattern;
            found = value;
        }
    }
    return found ? found
                 : json_field(names, layer->role == ROLE_EMBEDDING ? "Embedding" : "Linear");
}

static pare_status read_group(struct stored_linear *layer, const json_t *group) {
    if (json_field(group, "output_activations"))
        return fail(PARE_UNSUPPORTED, "output_activations are not supported");
    if (json_field(group, "input_activations") && !json_field(group, "weights"))
        return fail(PARE_UNSUPPORTED, "input_activations without weights are not supported");
    TRY(compressed_read_arguments(&layer->weights.rounding, json_field(group, "weights"), false));
    return compressed_read_arguments(&layer->input, json_field(group, "input_activations"), true);
}

static pare_status read_formats(struct checkpoint *checkpoint, struct stored_linear *layer,
                                struct arrangement *arrangement) {
    TRY(read_group(layer, look_up(json_field(checkpoint->quantization, "targets"), layer)));
    layer->input = layer_input(layer);
    const struct format_traits *format = format_traits(layer->weights.rounding.format);
    /* The library's choice between bytes and words has changed, so the tensors decide. */
    bool in_words =
        format->element == ELEMENT_INTEGER && format->grids &&
        (format->grids->has_offsets || checkpoint_find(checkpoint, layer->module, "weight_packed"));
    arrange_as(arrangement, layer, in_words);
    return PARE_OK;
}

static bool promises_codes(const struct checkpoint *checkpoint, const struct stored_linear *layer) {
    return !look_up(json_field(checkpoint->quantization, "ignore"), layer) &&
           json_field(look_up(json_field(checkpoint->quantization, "targets"), layer), "weights");
}

static pare_status refuse_other_compression(const json_t *settings) {
    if (json_object_size(json_field(json_field(settings, "transform_config"), "config_groups")))
        return fail(PARE_UNSUPPORTED,
                    "the rotations of a transform_config are not supported; start from the dense "
                    "model");
    const json_t *sparse = json_field(json_field(settings, "sparsity_config"), "format");
    if (sparse && !json_is_text(sparse, "dense"))
        return fail(
            PARE_UNSUPPORTED,
            "the packing of a sparsity_config is not supported; start from the dense model");
    return PARE_OK;
}

static void read_cache(struct checkpoint *checkpoint, const json_t *scheme,
                       const pare_reporter *reporter) {
    struct rounding cache;
    if (!scheme)
        return;
    if (compressed_read_arguments(&cache, scheme, true) == PARE_OK && cache.format == FORMAT_FP8)
        checkpoint->cache = (struct cache_settings){FORMAT_FP8, FORMAT_FP8, false};
    else
        convention_ignore_cache(checkpoint, "not FP8 with one static scale", reporter);
}

static pare_status read_settings(struct checkpoint *checkpoint, json_t *settings,
                                 const pare_reporter *reporter) {
    TRY(refuse_other_compression(settings));
    /* A model that is only sparse is dense in its files. */
    if (!json_field(settings, "config_groups") && json_field(settings, "sparsity_config"))
        return PARE_OK;
    if (!json_is_object(json_field(settings, "config_groups")))
        return fail(PARE_BAD_INPUT, "the compressed-tensors settings have no config_groups");
    json_t *indexes = checkpoint->quantization = json_object(), *group;
    TRY(json_put(indexes, "targets", json_pack("{s{} s{}}", "names", "patterns")));
    TRY(json_put(indexes, "ignore", json_pack("{s{} s{}}", "names", "patterns")));
    TRY(index_targets(json_field(indexes, "ignore"), json_field(settings, "ignore"), json_true()));
    const char *name;
    json_object_foreach(json_field(settings, "config_groups"), name, group) {
        TRY(error_within(read_group(&(struct stored_linear){0}, group), "%s", name));
        TRY(index_targets(json_field(indexes, "targets"), json_field(group, "targets"), group));
    }
    read_cache(checkpoint, json_field(settings, "kv_cache_scheme"), reporter);
    return PARE_OK;
}

const struct convention compressed_convention = {
    "compressed-tensors",
    LAYOUT_COMPRESSED_TENSORS,
    read_settings,
    read_formats,
    promises_codes,
    arrange,
    compressed_write_settings,
    .omits_fixed_cache = false,
};
