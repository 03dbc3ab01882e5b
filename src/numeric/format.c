#include "numeric/format.h"

#include <string.h>

#include "numeric/codecs.h"
#include "numeric/minifloat.h"

static const struct format_traits formats[FORMAT_COUNT] = {
    [FORMAT_F32] = {"f32", DTYPE_F32, 0, 32, 0, 0x7F800000, f32_encode_row, f32_decode_row},
    [FORMAT_F16] = {"f16", DTYPE_F16, 0, 16, 0, 0x7C00, f16_encode_row, f16_decode_row},
    [FORMAT_BF16] = {"bf16", DTYPE_BF16, 0, 16, 0, 0x7F80, bf16_encode_row, bf16_decode_row},
    [FORMAT_FP8] = {"fp8", DTYPE_F8_E4M3, 448, 8, 0, 0x7F, fp8_encode_row, fp8_decode_row},
    [FORMAT_NVFP4] = {"nvfp4", DTYPE_U8, 6 * 448, 4, NVFP4_BLOCK, 0, nvfp4_encode_row,
                      nvfp4_decode_row},
};

const struct format_traits *format_traits(enum format format) {
    return &formats[format];
}

bool format_from_dense_dtype(enum format *format, enum dtype dtype) {
    for (enum format candidate = 0; candidate < FORMAT_COUNT; candidate++)
        if (format_is_dense(candidate) && formats[candidate].code_type == dtype) {
            *format = candidate;
            return true;
        }
    return false;
}

size_t format_code_bytes(enum format format, size_t count) {
    return count * formats[format].code_bits / 8;
}

size_t format_scale_bytes(enum format format, size_t count) {
    return formats[format].block ? count / formats[format].block : 0;
}

struct rounding rounding_for_amax(enum format format, float amax) {
    if (format_is_dense(format))
        return (struct rounding){format, 0};
    /* The floor keeps the product with the smallest block scale normal. */
    const float smallest = 0x1p-100F;
    float scale = amax / formats[format].range;
    return (struct rounding){format, amax == 0 ? 1 : scale < smallest ? smallest : scale};
}

struct weights weights_slice(const struct weights *weights, size_t first, size_t count) {
    struct weights slice = *weights;
    slice.rows = count;
    slice.codes += format_code_bytes(slice.rounding.format, first * slice.columns);
    if (slice.block_scales)
        slice.block_scales += format_scale_bytes(slice.rounding.format, first * slice.columns);
    return slice;
}

void weights_decode(float *values, const struct weights *weights) {
    formats[weights->rounding.format].decode(values, weights->codes, weights->block_scales,
                                             weights->rows * weights->columns,
                                             weights->rounding.scale);
}

size_t weights_bytes(const struct weights *weights) {
    size_t count = weights->rows * weights->columns;
    return format_code_bytes(weights->rounding.format, count) +
           format_scale_bytes(weights->rounding.format, count);
}

float weights_dither(const struct weights *weights, size_t index, float value, float draw) {
    const struct format_traits *format = &formats[weights->rounding.format];
    struct minifloat type = format->code_bits == 4 ? E2M1 : E4M3;
    float step = weights->rounding.scale;
    if (format->block)
        step *= minifloat_decode(E4M3, weights->block_scales[index / format->block]);
    float steps = fabsf(value / step);
    if (!(steps < type.largest))
        return value;
    uint32_t code = minifloat_encode(type, steps);
    float near = minifloat_decode(type, code);
    float far = minifloat_decode(type, steps < near ? code - 1 : code + 1);
    /* A value on the grid is off by its last bit at most, and must stay. */
    return (steps - near) / (far - near) > fmaxf(draw, 0x1p-10F) ? copysignf(far * step, value)
                                                                 : value;
}

/* Whether no code of `bits` bits has all of the bits of `mask`, which ends below the sign. Adding
 * the mask's lowest bit carries into the sign for just those, so a word tests several at once. */
static bool none_has(uint64_t mask, size_t bits, const uint8_t *codes, size_t bytes) {
    uint64_t each = UINT64_MAX / ((UINT64_C(1) << bits) - 1), word, carries = 0;
    size_t at = 0;
    for (; at + sizeof word <= bytes; at += sizeof word) {
        memcpy(&word, codes + at, sizeof word);
        carries |= (word & mask * each) + (mask & -mask) * each;
    }
    word = 0;
    if (at < bytes)
        memcpy(&word, codes + at, bytes - at);
    carries |= (word & mask * each) + (mask & -mask) * each;
    return !(carries & each << (bits - 1));
}

bool codes_are_finite(const struct weights *weights) {
    const struct format_traits *format = &formats[weights->rounding.format];
    return !format->not_finite ||
           none_has(format->not_finite, format->code_bits, weights->codes,
                    format_code_bytes(weights->rounding.format, weights->rows * weights->columns));
}

bool block_scales_are_finite(const struct weights *weights) {
    return none_has(formats[FORMAT_FP8].not_finite, 8, weights->block_scales,
                    format_scale_bytes(weights->rounding.format, weights->rows * weights->columns));
}
