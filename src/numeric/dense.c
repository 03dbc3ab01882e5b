#include "numeric/dense.h"

#include "numeric/minifloat.h"

/* Overflow gives infinity, as in IEEE 754: saturating would hide it. */
static uint16_t f16_encode(float value) {
    uint32_t code = minifloat_encode(E5M10, value) + (fabsf(value) >= 65520.0F);
    return (uint16_t)(code | (float_bits(value) >> 16 & 0x8000));
}

void dense_encode(enum format format, uint8_t *codes, const float *values, size_t count) {
    if (format == FORMAT_F32) {
        memcpy(codes, values, count * sizeof *values);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        uint16_t code = format == FORMAT_F16 ? f16_encode(values[i]) : bf16_encode(values[i]);
        memcpy(codes + 2 * i, &code, sizeof code);
    }
}

void dense_decode(enum format format, float *values, const uint8_t *codes, size_t count) {
    if (format == FORMAT_F32) {
        memcpy(values, codes, count * sizeof *values);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        uint16_t code;
        memcpy(&code, codes + 2 * i, sizeof code);
        values[i] = format == FORMAT_F16 ? minifloat_decode(E5M10, code) : bf16_decode(code);
    }
}

float dense_round(enum format format, float value) {
    uint8_t code[sizeof value];
    dense_encode(format, code, &value, 1);
    dense_decode(format, &value, code, 1);
    return value;
}
