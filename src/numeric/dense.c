/* F32, F16 and BF16: no scales. */
#include "numeric/codecs.h"
#include "numeric/minifloat.h"

static uint16_t load_half(const uint8_t *codes, size_t index) {
    uint16_t code;
    memcpy(&code, codes + 2 * index, sizeof code);
    return code;
}

static void store_half(uint8_t *codes, size_t index, uint16_t code) {
    memcpy(codes + 2 * index, &code, sizeof code);
}

void f32_encode_row(uint8_t *codes, UNUSED uint8_t *block_scales, const float *values, size_t count,
                    UNUSED float scale) {
    memcpy(codes, values, count * sizeof *values);
}

void f32_decode_row(float *values, const uint8_t *codes, UNUSED const uint8_t *block_scales,
                    size_t count, UNUSED float scale) {
    memcpy(values, codes, count * sizeof *values);
}

/* Overflow gives infinity, as in IEEE 754: saturating would hide it. */
void f16_encode_row(uint8_t *codes, UNUSED uint8_t *block_scales, const float *values, size_t count,
                    UNUSED float scale) {
    for (size_t i = 0; i < count; i++) {
        uint32_t code = minifloat_encode(E5M10, values[i]) + (fabsf(values[i]) >= 65520.0F);
        store_half(codes, i, (uint16_t)(code | (float_bits(values[i]) >> 16 & 0x8000)));
    }
}

void f16_decode_row(float *values, const uint8_t *codes, UNUSED const uint8_t *block_scales,
                    size_t count, UNUSED float scale) {
    for (size_t i = 0; i < count; i++)
        values[i] = minifloat_decode(E5M10, load_half(codes, i));
}

void bf16_encode_row(uint8_t *codes, UNUSED uint8_t *block_scales, const float *values,
                     size_t count, UNUSED float scale) {
    for (size_t i = 0; i < count; i++)
        store_half(codes, i, bf16_encode(values[i]));
}

void bf16_decode_row(float *values, const uint8_t *codes, UNUSED const uint8_t *block_scales,
                     size_t count, UNUSED float scale) {
    for (size_t i = 0; i < count; i++)
        values[i] = bf16_decode(load_half(codes, i));
}
