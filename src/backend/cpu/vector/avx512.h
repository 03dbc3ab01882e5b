/* AVX-512 F, BW, DQ and VL: 32 registers of 16 lanes. VNNI too, unless LACKS_VNNI is set, and with
 * NATIVE_BF16, AVX512_BF16. */
#ifndef CPU_EMULATED
#include <immintrin.h>
#endif

#define LANES 16
#ifndef NATIVE_BF16
#define NATIVE_BF16 0
#endif
#define FLOAT_TILE_ROWS 12
#define INTEGER_TILE_ROWS 8
#define ATTENTION_TILE_ROWS 8

VECTOR_TYPES;

INLINE vfloat fused(vfloat a, vfloat b, vfloat c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vfloat square_root(vfloat x) {
    return _mm512_sqrt_ps(x);
}

INLINE vfloat smaller(vfloat a, vfloat b) {
    return _mm512_min_ps(a, b);
}

INLINE vfloat larger(vfloat a, vfloat b) {
    return _mm512_max_ps(a, b);
}

INLINE vfloat load_part(const float *from, size_t count) {
    return _mm512_maskz_loadu_ps((uint16_t)((1U << count) - 1), from);
}

INLINE void store_part(float *to, vfloat vector, size_t count) {
    _mm512_mask_storeu_ps(to, (uint16_t)((1U << count) - 1), vector);
}

INLINE float lane_sum(vfloat vector) {
    return _mm512_reduce_add_ps(vector);
}

INLINE float lane_max(vfloat vector) {
    return _mm512_reduce_max_ps(vector);
}

INLINE vfloat widen_f16(vshort halves) {
    return _mm512_cvtph_ps((__m256i)halves);
}

INLINE vshort load_signed_bytes(const uint8_t *from) {
    return (vshort)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)from));
}

INLINE void store_low_bytes(void *to, vint vector) {
    _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)vector));
}

INLINE vbits lookup_bytes(const int8_t table[16], vbits indices) {
    __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table));
    return (vbits)_mm512_shuffle_epi8(entries, (__m512i)indices);
}

INLINE vfloat lookup_floats(vfloat table, vbits indices) {
    return _mm512_permutexvar_ps((__m512i)indices, table);
}

#ifdef LACKS_VNNI

#define FAST_SHORTS 0

INLINE vint dot_block(vint start, const vbits weights[4], const int8_t *inputs) {
    __m512i pairs = _mm512_setzero_si512();
    UNROLL for (size_t i = 0; i < 4; i++) {
        int32_t quad;
        memcpy(&quad, inputs + 4 * i, sizeof quad);
        pairs = _mm512_add_epi16(
            pairs, _mm512_maddubs_epi16((__m512i)weights[i], _mm512_set1_epi32(quad)));
    }
    return start + (vint)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
}

#else

#define FAST_SHORTS 1

INLINE vint dot_shorts(vint sum, vfloat a, vfloat b) {
    return (vint)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

INLINE vint dot_block(vint start, const vbits weights[4], const int8_t *inputs) {
    UNROLL for (size_t i = 0; i < 4; i++) {
        int32_t quad;
        memcpy(&quad, inputs + 4 * i, sizeof quad);
        start =
            (vint)_mm512_dpbusd_epi32((__m512i)start, (__m512i)weights[i], _mm512_set1_epi32(quad));
    }
    return start;
}

#endif

INLINE void transpose(vfloat rows[LANES]) {
    /* Four perfect shuffles. */
    const vint low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    UNROLL for (int round = 0; round < 4; round++) {
        vfloat mixed[LANES];
        UNROLL for (size_t i = 0; i < 8; i++) {
            mixed[2 * i] = _mm512_permutex2var_ps(rows[i], (__m512i)low, rows[i + 8]);
            mixed[2 * i + 1] = _mm512_permutex2var_ps(rows[i], (__m512i)(low + 8), rows[i + 8]);
        }
        memcpy(rows, mixed, sizeof mixed);
    }
}

#if NATIVE_BF16

/* sum + a.low * b.low + a.high * b.high, for lanes that hold two BF16 values */
INLINE vfloat dot_bf16(vfloat a, vfloat b, vfloat sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

/* The low five bits of each half of a lane pick from 32 entries. */
INLINE vfloat lookup_halves(vbits table, vbits indices) {
    return (vfloat)_mm512_permutexvar_epi16((__m512i)indices, (__m512i)table);
}

/* From the E4M3 code in the upper byte of each half of a lane to its value times 2^-8, in BF16. */
INLINE vfloat widen_e4m3_pairs(vbits codes) {
    /* A subnormal code is a whole number of 2^-17. */
    const vbits subnormals = {0x37000000, 0x37C03780, 0x38203800, 0x38603840};
    __m512i halves = (__m512i)codes;
    vbits normals = ((vbits)_mm512_srli_epi16(halves, 4) & 0x07F007F0) | 0x38003800;
    vbits sizes = (vbits)_mm512_mask_permutexvar_epi16(
        (__m512i)normals, _mm512_testn_epi16_mask(halves, _mm512_set1_epi16(0x7800)),
        _mm512_srli_epi16(halves, 8), (__m512i)subnormals);
    return (vfloat)(sizes | (codes & 0x80008000));
}

/* Whether no byte is an E4M3 code below the normal range. */
INLINE bool all_e4m3_normal(const vbits codes[2]) {
    const __m512i exponents = _mm512_set1_epi8(0x78);
    return _kortestz_mask64_u8(_mm512_testn_epi8_mask((__m512i)codes[0], exponents),
                               _mm512_testn_epi8_mask((__m512i)codes[1], exponents));
}

/* widen_e4m3_pairs for such codes, in a third of the instructions, from either byte. */
INLINE vfloat widen_normal_e4m3_pairs(vbits codes, bool upper) {
    __m512i placed = upper ? _mm512_srai_epi16((__m512i)codes, 4)
                           : _mm512_maddubs_epi16(_mm512_set1_epi16(16), (__m512i)codes);
    return (vfloat)(((vbits)placed & 0x87F087F0) | 0x38003800);
}

/* The 32 values in order, rounded. */
INLINE vfloat narrow_bf16(vfloat first, vfloat second) {
    return (vfloat)_mm512_cvtne2ps_pbh(second, first);
}

/* Each lane gets its value of `low` and of `high`, rounded. */
INLINE vfloat pair_bf16(vfloat low, vfloat high) {
    const vbits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return lookup_halves((vbits)narrow_bf16(low, high), lanes | (lanes + 16) << 16);
}

#endif
