/* NVFP4, in Model Optimizer's order of operations: another order changes last bits, and through
 * ties, codes. A byte holds two codes, the earlier one in its low half. */
#include "numeric/codecs.h"
#include "numeric/minifloat.h"

static uint8_t block_scale(const float *block, float scale) {
    float amax = 0;
    for (size_t i = 0; i < NVFP4_BLOCK; i++)
        amax = fmaxf(amax, fabsf(block[i]));
    float wanted = amax / (E2M1.largest * scale);
    return (uint8_t)minifloat_encode(E4M3,
                                     wanted == 0 ? 1 : fmaxf(wanted, NVFP4_SMALLEST_BLOCK_SCALE));
}

void nvfp4_encode_row(uint8_t *codes, uint8_t *block_scales, const float *values, size_t count,
                      float scale) {
    for (size_t block = 0; block < count / NVFP4_BLOCK; block++) {
        block_scales[block] = block_scale(values + block * NVFP4_BLOCK, scale);
        float step = minifloat_decode(E4M3, block_scales[block]) * scale;
        for (size_t i = block * NVFP4_BLOCK; i < (block + 1) * NVFP4_BLOCK; i += 2)
            codes[i / 2] = (uint8_t)(minifloat_encode(E2M1, values[i] / step) |
                                     minifloat_encode(E2M1, values[i + 1] / step) << 4);
    }
}

void nvfp4_decode_row(float *values, const uint8_t *codes, const uint8_t *block_scales,
                      size_t count, float scale) {
    for (size_t block = 0; block < count / NVFP4_BLOCK; block++) {
        float step = minifloat_decode(E4M3, block_scales[block]) * scale;
        for (size_t i = block * NVFP4_BLOCK; i < (block + 1) * NVFP4_BLOCK; i += 2) {
            values[i] = minifloat_decode(E2M1, codes[i / 2] & 15) * step;
            values[i + 1] = minifloat_decode(E2M1, codes[i / 2] >> 4) * step;
        }
    }
}
