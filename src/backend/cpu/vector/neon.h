/* NEON with the dot product extension: 32 registers of 4 lanes. */
#include <arm_neon.h>

#define LANES 4
#define NATIVE_BF16 0
#define FAST_SHORTS 0
#define FLOAT_TILE_ROWS 8
#define INTEGER_TILE_ROWS 6
#define ATTENTION_TILE_ROWS 8

VECTOR_TYPES;

INLINE vfloat fused(vfloat a, vfloat b, vfloat c) {
    return vfmaq_f32(c, a, b);
}

INLINE vfloat square_root(vfloat x) {
    return vsqrtq_f32(x);
}

INLINE vfloat smaller(vfloat a, vfloat b) {
    return vminq_f32(a, b);
}

INLINE vfloat larger(vfloat a, vfloat b) {
    return vmaxq_f32(a, b);
}

INLINE vfloat load_part(const float *from, size_t count) {
    float lanes[LANES] = {0};
    memcpy(lanes, from, count * sizeof *from);
    return vld1q_f32(lanes);
}

INLINE void store_part(float *to, vfloat vector, size_t count) {
    memcpy(to, &vector, count * sizeof *to);
}

INLINE float lane_sum(vfloat vector) {
    return vaddvq_f32(vector);
}

INLINE float lane_max(vfloat vector) {
    return vmaxvq_f32(vector);
}

INLINE vfloat widen_f16(vshort halves) {
    return vcvt_f32_f16(vreinterpret_f16_s16(halves));
}

INLINE vshort load_signed_bytes(const uint8_t *from) {
    uint32_t quad;
    memcpy(&quad, from, sizeof quad);
    return vget_low_s16(vmovl_s8(vcreate_s8(quad)));
}

INLINE void store_low_bytes(void *to, vint vector) {
    uint8x8_t gathered = vqtbl1_u8((uint8x16_t)vector, vcreate_u8(0x0C080400));
    memcpy(to, &gathered, LANES);
}

INLINE vbits lookup_bytes(const int8_t table[16], vbits indices) {
    return (vbits)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)indices);
}

INLINE vint top_byte(vbits vector, int byte) {
    vbits sources = (((vbits){0, 4, 8, 12} + (uint32_t)byte) << 24) | 0x808080;
    return (vint)vqtbl1q_u8((uint8x16_t)vector, (uint8x16_t)sources);
}

INLINE vint dot_block(vint start, const vbits weights[4], const int8_t *inputs) {
    int8x16_t quads = vld1q_s8(inputs);
    start = vdotq_laneq_s32(start, (int8x16_t)weights[0], quads, 0);
    start = vdotq_laneq_s32(start, (int8x16_t)weights[1], quads, 1);
    start = vdotq_laneq_s32(start, (int8x16_t)weights[2], quads, 2);
    return vdotq_laneq_s32(start, (int8x16_t)weights[3], quads, 3);
}

INLINE void transpose(vfloat rows[LANES]) {
    float32x4x4_t columns = vld4q_f32((const float *)rows);
    memcpy(rows, &columns, sizeof columns);
}
