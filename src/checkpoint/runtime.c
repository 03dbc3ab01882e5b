#include "checkpoint/runtime.h"

#include "checkpoint/compressed.h"

#define NO SERVICE_REFUSED
#define ROUNDS SERVICE_ROUNDS_INPUTS
#define YES SERVICE_FAITHFUL
#define EXACT FORMAT_F32

/* For each of the two servers, in Model Optimizer's layout and then in compressed-tensors'. */
static const struct {
    enum format weights, input;
    enum service vllm[2], trtllm[2];
} services[] = {
    {FORMAT_NVFP4, FORMAT_NVFP4, {YES, YES}, {YES, YES}},
    {FORMAT_NVFP4, EXACT, {YES, YES}, {YES, NO}},
    {FORMAT_NVFP4_32, FORMAT_FP8, {NO, NO}, {YES, NO}},
    {FORMAT_MXFP4, FORMAT_MXFP4, {NO, YES}, {NO, NO}},
    {FORMAT_MXFP4, EXACT, {NO, ROUNDS}, {NO, NO}},
    {FORMAT_MXFP4, FORMAT_FP8, {NO, NO}, {YES, NO}},
    {FORMAT_MXFP8, FORMAT_MXFP8, {YES, YES}, {NO, NO}},
    {FORMAT_MXFP8, EXACT, {NO, ROUNDS}, {NO, NO}},
    {FORMAT_FP8, FORMAT_FP8, {YES, YES}, {YES, NO}},
    {FORMAT_FP8, FORMAT_FP8_GROUPED, {NO, YES}, {NO, NO}},
    {FORMAT_FP8, EXACT, {NO, YES}, {NO, NO}},
    {FORMAT_FP8_GROUPED, FORMAT_FP8_GROUPED, {YES, YES}, {YES, YES}},
    {FORMAT_FP8_GROUPED, FORMAT_FP8, {NO, YES}, {NO, NO}},
    {FORMAT_FP8_GROUPED, EXACT, {NO, YES}, {NO, NO}},
    {FORMAT_FP8_TILED, FORMAT_FP8_GROUPED, {NO, YES}, {NO, YES}},
    {FORMAT_FP8_TILED, EXACT, {ROUNDS, YES}, {ROUNDS, NO}},
    {FORMAT_INT8, FORMAT_INT8, {NO, YES}, {NO, NO}},
    {FORMAT_INT8, FORMAT_INT8_TENSOR, {NO, YES}, {NO, NO}},
    {FORMAT_INT8, EXACT, {NO, YES}, {YES, NO}},
    {FORMAT_INT4, EXACT, {NO, YES}, {YES, NO}},
    {FORMAT_INT4, FORMAT_INT8, {NO, YES}, {NO, NO}},
    {FORMAT_INT4, FORMAT_FP8, {NO, NO}, {YES, NO}},
    {FORMAT_INT4, FORMAT_FP8_GROUPED, {NO, YES}, {NO, NO}},
    {FORMAT_INT4_ASYMMETRIC, EXACT, {NO, YES}, {NO, NO}},
};

/* Whether the servers have kernels for these groups. */
static bool has_kernel(enum layout layout, const struct weights *weights, struct rounding input) {
    struct rounding own = weights->rounding;
    size_t tile = format_traits(own.format)->tile_rows;
    if (tile && layout == LAYOUT_MODELOPT)
        return weights->columns % tile == 0 && weights->rows % tile == 0;
    if (tile)
        return format_is_dense(input.format) || weights->columns % tile == 0;
    if (own.format == FORMAT_INT4 && format_traits(input.format)->element == ELEMENT_E4M3)
        return own.group == 128;
    bool integers = format_traits(own.format)->element == ELEMENT_INTEGER;
    return !own.group || (integers && (own.format != FORMAT_INT8 || format_is_dense(input.format)));
}

static bool vllm_takes_embedding(enum layout layout, enum format format) {
    return layout == LAYOUT_MODELOPT ? format == FORMAT_NVFP4
                                     : format == FORMAT_INT4 || format == FORMAT_INT8;
}

/* transformers stacks experts as it loads them, and decodes them with nothing but their steps. */
static enum service expert_service(struct rounding weights, struct rounding input) {
    bool exact = format_is_dense(input.format);
    bool decodes = weights.format == FORMAT_INT4 || weights.format == FORMAT_MXFP4 ||
                   weights.format == FORMAT_FP8 || (weights.format == FORMAT_INT8 && exact) ||
                   (weights.format == FORMAT_FP8_GROUPED && !weights.group);
    return !decodes || format_has_scale(input.format) ? NO : exact ? YES : SERVICE_EXACT_INPUTS;
}

static enum service transformers_service(enum layout layout, const struct stored_linear *layer,
                                         struct rounding weights) {
    if (layout != LAYOUT_COMPRESSED_TENSORS)
        return NO;
    /* It fails on an embedding that has no tensor named "weight". */
    if (layer->role == ROLE_EMBEDDING && format_traits(weights.format)->element != ELEMENT_E4M3)
        return NO;
    if (is_expert(layer))
        return expert_service(weights, layer->input);
    size_t group = rounding_group(layer->input, layer->weights.columns);
    return layer->weights.columns % group ? NO : YES;
}

static bool is_packed(const struct stored_linear *layer) {
    return is_quantized(layer) &&
           format_traits(layer->weights.rounding.format)->element != ELEMENT_E4M3;
}

const struct stored_linear *transformers_stray_expert(const struct stored_linear *layers,
                                                      size_t count) {
    const struct stored_linear *lead = compressed_lead(layers, count);
    for (const struct stored_linear *at = layers; lead && at < layers + count; at++)
        if (is_expert(at) && (is_packed(at) || is_packed(lead)) &&
            !rounding_alike(compressed_equivalent(at->weights.rounding),
                            compressed_equivalent(lead->weights.rounding)))
            return at;
    return NULL;
}

enum service runtime_service(enum runtime runtime, enum layout layout,
                             const struct stored_linear *layer) {
    struct weights weights = layer->weights;
    weights.rounding = compressed_equivalent(weights.rounding);
    if (!is_quantized(layer))
        return YES;
    if (runtime == RUNTIME_TRANSFORMERS)
        return transformers_service(layout, layer, weights.rounding);
    if (layer->role == ROLE_EMBEDDING)
        return runtime == RUNTIME_VLLM && vllm_takes_embedding(layout, weights.rounding.format)
                   ? YES
                   : NO;
    size_t column = layout == LAYOUT_COMPRESSED_TENSORS;
    for (size_t i = 0; has_kernel(layout, &weights, layer->input) && i < COUNT_OF(services); i++)
        if (services[i].weights == weights.rounding.format &&
            services[i].input == layer->input.format)
            return runtime == RUNTIME_VLLM ? services[i].vllm[column] : services[i].trtllm[column];
    return NO;
}
