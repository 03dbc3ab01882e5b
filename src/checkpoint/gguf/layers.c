/* Which layers GGUF can hold. */
#include "base/report.h"
#include "checkpoint/gguf/gguf.h"
#include "checkpoint/gguf/types.h"

/* Integers' steps are tried when they are written. */
static pare_status check_layer(const struct stored_linear *layer) {
    struct rounding rounding = layer->weights.rounding;
    const struct ggml_type *type = ggml_type_for(rounding);
    if (!type)
        return fail(PARE_UNSUPPORTED,
                    "GGUF cannot hold %s exactly, which is %s; quantize the model to %s instead",
                    layer->module, rounding_name(rounding).text,
                    format_traits(rounding.format)->bits == 8 ? "q8_0" : "q4_0 or q4_k_m");
    if (layer->weights.columns % type->values)
        return fail(PARE_UNSUPPORTED,
                    "GGUF holds %s in blocks of %zu, but %s has %zu inputs; exclude the layer, or "
                    "choose another format",
                    rounding_name(rounding).text, type->values, layer->module,
                    layer->weights.columns);
    if (format_has_scale(rounding.format) &&
        (layer->role == ROLE_EMBEDDING || layer->role == ROLE_HEAD))
        return fail(PARE_UNSUPPORTED,
                    "llama.cpp does not apply the tensor scale of %s to %s; leave it dense, or "
                    "quantize it to q6_k or q8_0",
                    rounding_name(rounding).text, layer->module);
    return PARE_OK;
}

pare_status gguf_check_layers(const struct stored_linear *layers, size_t count,
                              const pare_reporter *reporter) {
    struct rounding input = {0}, cache = {0};
    for (size_t i = 0; i < count; i++) {
        TRY(check_layer(&layers[i]));
        input = format_is_dense(input.format) ? layers[i].input : input;
        cache = format_is_dense(cache.format) ? layers[i].cache : cache;
    }
    if (!format_is_dense(input.format))
        report(reporter, PARE_WARNING,
               "llama.cpp does not round inputs to %s, so the GGUF file scores as a weight-only "
               "model, there and in pare",
               rounding_name(input).text);
    if (!format_is_dense(cache.format))
        report(reporter, PARE_WARNING,
               "GGUF has no place for the scales of the %s KV cache, which are dropped; llama.cpp "
               "takes the cache's type from --cache-type-k and --cache-type-v",
               rounding_name(cache).text);
    return PARE_OK;
}

uint64_t gguf_layer_bytes(const struct stored_linear *layer) {
    const struct ggml_type *type = ggml_type_for(layer->weights.rounding);
    if (!type)
        return weights_bytes(&layer->weights);
    size_t scales = format_has_scale(type->format) ? 1 + (layer->input.format == FORMAT_NVFP4) : 0;
    return layer->weights.rows * ggml_row_bytes(type, layer->weights.columns) +
           scales * sizeof(float);
}
