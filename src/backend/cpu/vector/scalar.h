/* One lane of plain C: runs anywhere. */
#include "numeric/minifloat.h"

#define LANES 1
#define NATIVE_BF16 0
#define FAST_SHORTS 0
#define FLOAT_TILE_ROWS 4
#define INTEGER_TILE_ROWS 4
#define ATTENTION_TILE_ROWS 4

VECTOR_TYPES;

/* The product is exact in double, and fmaf may be a slow library call. */
INLINE vfloat fused(vfloat a, vfloat b, vfloat c) {
    return (vfloat){(float)((double)a[0] * b[0] + c[0])};
}

INLINE vfloat square_root(vfloat x) {
    return (vfloat){sqrtf(x[0])};
}

INLINE vfloat smaller(vfloat a, vfloat b) {
    return a[0] < b[0] ? a : b;
}

INLINE vfloat larger(vfloat a, vfloat b) {
    return a[0] > b[0] ? a : b;
}

INLINE vfloat load_part(const float *from, size_t count) {
    return (vfloat){count ? *from : 0};
}

INLINE void store_part(float *to, vfloat vector, size_t count) {
    if (count)
        *to = vector[0];
}

INLINE float lane_sum(vfloat vector) {
    return vector[0];
}

INLINE float lane_max(vfloat vector) {
    return vector[0];
}

INLINE vfloat widen_f16(vshort halves) {
    return (vfloat){minifloat_decode(E5M10, (uint16_t)halves[0])};
}

INLINE vshort load_signed_bytes(const uint8_t *from) {
    return (vshort){(int8_t)*from};
}

INLINE void store_low_bytes(void *to, vint vector) {
    *(uint8_t *)to = (uint8_t)vector[0];
}

INLINE vbits lookup_bytes(const int8_t table[16], vbits indices) {
    uint32_t result = 0;
    for (int shift = 0; shift < 32; shift += 8)
        result |= (uint32_t)(uint8_t)table[indices[0] >> shift & 15] << shift;
    return (vbits){result};
}

INLINE vint top_byte(vbits vector, int byte) {
    return (vint)(vector >> 8 * byte << 24);
}

INLINE vint dot_block(vint start, const vbits weights[4], const int8_t *inputs) {
    for (int i = 0; i < 16; i++)
        start += (int32_t)(weights[i / 4][0] >> 8 * (i % 4) & 255) * inputs[i];
    return start;
}

INLINE void transpose(vfloat rows[LANES]) {
    (void)rows;
}
