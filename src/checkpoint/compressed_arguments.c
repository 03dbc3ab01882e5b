/* Between pare's roundings and compressed-tensors' "quantization arguments". */
#include <math.h>
#include <string.h>

#include "checkpoint/compressed.h"

struct rounding compressed_equivalent(struct rounding rounding) {
    if (rounding.format != FORMAT_Q4_0 && rounding.format != FORMAT_Q8_0)
        return rounding;
    return (struct rounding){.format = rounding.format == FORMAT_Q4_0 ? FORMAT_INT4 : FORMAT_INT8,
                             .group = format_traits(rounding.format)->group,
                             .step_type = FORMAT_F16};
}

/* Those with a fixed group come first: they are special cases of the others. */
static const struct {
    enum format format;
    bool for_inputs;
} formats[] = {
    {FORMAT_NVFP4, true},       {FORMAT_NVFP4_32, false},        {FORMAT_MXFP4, true},
    {FORMAT_MXFP8, true},       {FORMAT_FP8_TILED, false},       {FORMAT_FP8, true},
    {FORMAT_FP8_GROUPED, true}, {FORMAT_INT8_TENSOR, true},      {FORMAT_INT8, true},
    {FORMAT_INT4, false},       {FORMAT_INT4_ASYMMETRIC, false},
};

bool compressed_holds(struct rounding rounding, bool is_input) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (formats[i].format == rounding.format)
            return !is_input || formats[i].for_inputs;
    return format_is_dense(rounding.format);
}

/* What decides a rounding. */
struct arguments {
    double bits, group, tile;
    const char *type, *strategy;
    bool symmetric, dynamic, powers_of_two;
};

static const char *strategy_of(struct rounding rounding, bool is_input) {
    const struct format_traits *format = format_traits(rounding.format);
    if (!format->grids)
        return "tensor";
    if (format->tile_rows)
        return "block";
    if (format_has_scale(rounding.format))
        return "tensor_group";
    return format->group || rounding.group ? "group" : is_input ? "token" : "channel";
}

static struct arguments arguments_of(struct rounding rounding, bool is_input) {
    const struct format_traits *format = format_traits(rounding.format);
    return (struct arguments){
        .bits = (double)format->bits,
        .group = format->tile_rows ? 0 : (double)size_max(format->group, rounding.group),
        .tile = (double)format->tile_rows,
        .type = format->element == ELEMENT_INTEGER ? "int" : "float",
        .strategy = strategy_of(rounding, is_input),
        .symmetric = !format->grids || !format->grids->has_offsets,
        .dynamic = is_input && format->grids,
        .powers_of_two = steps_are_bytes(rounding.format) && !format_has_scale(rounding.format),
    };
}

json_t *compressed_arguments(struct rounding rounding, bool is_input) {
    if (format_is_dense(rounding.format))
        return json_null();
    struct arguments own = arguments_of(rounding, is_input);
    bool two_levels = strcmp(own.strategy, "tensor_group") == 0;
    json_int_t tile = (json_int_t)own.tile;
    return json_pack("{sI ss sb ss so so so* ss*}", "num_bits", (json_int_t)own.bits, "type",
                     own.type, "symmetric", own.symmetric, "strategy", own.strategy, "group_size",
                     json_count((size_t)own.group), "dynamic",
                     own.dynamic && two_levels ? json_string("local") : json_boolean(own.dynamic),
                     "block_structure", tile ? json_pack("[II]", tile, tile) : NULL, "scale_dtype",
                     own.powers_of_two ? "torch.uint8"
                     : two_levels      ? "torch.float8_e4m3fn"
                                       : NULL);
}

static const char *text_or(const json_t *object, const char *key, const char *otherwise) {
    const json_t *value = json_field(object, key);
    return !value ? otherwise : json_text(value) ? json_text(value) : "?";
}

static double number_or(const json_t *value, double otherwise) {
    return !value ? otherwise : json_is_number(value) ? json_number_value(value) : NAN;
}

/* With the library's defaults. What is malformed gets values that no format has. */
static struct arguments parse(const json_t *given) {
    const json_t *tile = json_field(given, "block_structure"),
                 *dynamic = json_field(given, "dynamic");
    double group = number_or(json_field(given, "group_size"), 0);
    bool by_row = group == -1;
    struct arguments parsed = {
        .bits = number_or(json_field(given, "num_bits"), 8),
        .group = by_row ? 0 : group,
        .type = text_or(given, "type", "int"),
        .strategy = text_or(given, "strategy",
                            by_row       ? "channel"
                            : group != 0 ? "group"
                                         : "tensor"),
        .symmetric = !json_is_false(json_field(given, "symmetric")),
        .dynamic = dynamic && !json_is_false(dynamic),
    };
    if (json_equal(json_array_get(tile, 0), json_array_get(tile, 1)))
        parsed.tile = number_or(json_array_get(tile, 0), 0);
    /* Early MXFP4 files give no type for their steps. */
    parsed.powers_of_two = json_is_text(json_field(given, "scale_dtype"), "torch.uint8") ||
                           (parsed.bits == 4 && strcmp(parsed.type, "float") == 0 &&
                            strcmp(parsed.strategy, "group") == 0);
    return parsed;
}

static bool same_arguments(struct arguments a, struct arguments b) {
    return a.bits == b.bits && a.group == b.group && a.tile == b.tile &&
           strcmp(a.type, b.type) == 0 && strcmp(a.strategy, b.strategy) == 0 &&
           a.symmetric == b.symmetric && a.dynamic == b.dynamic &&
           a.powers_of_two == b.powers_of_two;
}

pare_status compressed_read_arguments(struct rounding *rounding, const json_t *arguments,
                                      bool is_input) {
    *rounding = (struct rounding){0};
    if (!arguments)
        return PARE_OK;
    struct arguments given = parse(arguments);
    if (isnan(given.bits + given.group + given.tile))
        return fail(PARE_BAD_INPUT, "num_bits, group_size and block_structure must be numbers");
    for (size_t i = 0; json_is_object(arguments) && i < COUNT_OF(formats); i++) {
        const struct format_traits *format = format_traits(formats[i].format);
        struct rounding candidate = {.format = formats[i].format};
        if (format->grids && !format->group)
            candidate.group = group_from_file(given.group);
        if (compressed_holds(candidate, is_input) &&
            same_arguments(given, arguments_of(candidate, is_input))) {
            *rounding = candidate;
            return PARE_OK;
        }
    }
    return fail(PARE_UNSUPPORTED,
                "%s of the type %s%s%g, with the %s strategy '%s' and the group_size %g, are not "
                "supported; start from the dense model",
                is_input ? "input_activations" : "weights", given.symmetric ? "" : "asymmetric ",
                given.type, given.bits, given.dynamic ? "dynamic" : "static", given.strategy,
                given.group);
}

const char *compressed_format(struct rounding weights, struct rounding input) {
    const struct format_traits *format = format_traits(weights.format);
    if (format->element == ELEMENT_E2M1)
        return format_has_scale(weights.format) ? "nvfp4-pack-quantized" : "mxfp4-pack-quantized";
    if (format->element == ELEMENT_E4M3)
        return steps_are_bytes(weights.format) ? "mxfp8-quantized" : "float-quantized";
    bool packs = format->grids && (format->bits == 4 || format_is_dense(input.format));
    return packs ? "pack-quantized" : "int-quantized";
}
