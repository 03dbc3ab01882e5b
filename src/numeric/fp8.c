/* FP8: E4M3 codes under one scale for the tensor. */
#include "numeric/codecs.h"
#include "numeric/minifloat.h"

void fp8_encode_row(uint8_t *codes, UNUSED uint8_t *block_scales, const float *values, size_t count,
                    float scale) {
    for (size_t i = 0; i < count; i++)
        codes[i] = (uint8_t)minifloat_encode(E4M3, values[i] / scale);
}

void fp8_decode_row(float *values, const uint8_t *codes, UNUSED const uint8_t *block_scales,
                    size_t count, float scale) {
    for (size_t i = 0; i < count; i++)
        values[i] = minifloat_decode(E4M3, codes[i]) * scale;
}
