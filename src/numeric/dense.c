#include "numeric/dense.h"

typedef uint16_t unaligned_half __attribute__((aligned(1), may_alias));

/* With a constant format, these two loops are vectorized. */
static inline void encode_halves(enum format format, uint8_t *codes, const float *values,
                                 size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        ((unaligned_half *)codes)[i] = half_encode(format, values[i]);
}

static inline void decode_halves(enum format format, float *values, const uint8_t *codes,
                                 size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        values[i] = half_decode(format, ((const unaligned_half *)codes)[i]);
}

void dense_encode(enum format format, uint8_t *codes, const float *values, size_t count) {
    if (format == FORMAT_F32)
        memcpy(codes, values, count * sizeof *values);
    else if (format == FORMAT_BF16)
        encode_halves(FORMAT_BF16, codes, values, count);
    else
        encode_halves(FORMAT_F16, codes, values, count);
}

void dense_decode(enum format format, float *values, const uint8_t *codes, size_t count) {
    if (format == FORMAT_F32)
        memcpy(values, codes, count * sizeof *values);
    else if (format == FORMAT_BF16)
        decode_halves(FORMAT_BF16, values, codes, count);
    else
        decode_halves(FORMAT_F16, values, codes, count);
}
