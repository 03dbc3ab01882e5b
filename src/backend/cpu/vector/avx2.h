/* AVX2 with FMA and F16C: 16 registers of 8 lanes. */
#include <immintrin.h>

#define LANES 8
#define NATIVE_BF16 0
#define FAST_SHORTS 1
#define FLOAT_TILE_ROWS 6
#define INTEGER_TILE_ROWS 8 /* the weights get the registers, and the sums the stack */
#define ATTENTION_TILE_ROWS 4

VECTOR_TYPES;

INLINE vfloat fused(vfloat a, vfloat b, vfloat c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vfloat square_root(vfloat x) {
    return _mm256_sqrt_ps(x);
}

INLINE vfloat smaller(vfloat a, vfloat b) {
    return _mm256_min_ps(a, b);
}

INLINE vfloat larger(vfloat a, vfloat b) {
    return _mm256_max_ps(a, b);
}

INLINE __m256i first_lanes(size_t count) {
    return (__m256i)((vint){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}

INLINE vfloat load_part(const float *from, size_t count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}

INLINE void store_part(float *to, vfloat vector, size_t count) {
    _mm256_maskstore_ps(to, first_lanes(count), vector);
}

INLINE float lane_sum(vfloat vector) {
    vector += _mm256_permute2f128_ps(vector, vector, 1);
    vector += _mm256_permute_ps(vector, 0x4E);
    return (vector + _mm256_permute_ps(vector, 0xB1))[0];
}

INLINE float lane_max(vfloat vector) {
    vector = larger(vector, _mm256_permute2f128_ps(vector, vector, 1));
    vector = larger(vector, _mm256_permute_ps(vector, 0x4E));
    return larger(vector, _mm256_permute_ps(vector, 0xB1))[0];
}

INLINE vfloat widen_f16(vshort halves) {
    return _mm256_cvtph_ps((__m128i)halves);
}

INLINE vshort load_signed_bytes(const uint8_t *from) {
    return (vshort)_mm_cvtepi8_epi16(_mm_loadu_si64(from));
}

INLINE void store_low_bytes(void *to, vint vector) {
    __m256i gathered = _mm256_shuffle_epi8((__m256i)vector, _mm256_set1_epi32(0x0C080400));
    _mm_storeu_si64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(gathered),
                                           _mm256_extracti128_si256(gathered, 1)));
}

INLINE vbits lookup_bytes(const int8_t table[16], vbits indices) {
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    return (vbits)_mm256_shuffle_epi8(entries, (__m256i)indices);
}

INLINE vint top_byte(vbits vector, int byte) {
    if (byte == 0)
        return (vint)(vector << 24);
    vbits sources = (((vbits){0, 4, 8, 12, 0, 4, 8, 12} + (uint32_t)byte) << 24) | 0x808080;
    return (vint)_mm256_shuffle_epi8((__m256i)vector, (__m256i)sources);
}

INLINE vint dot_block(vint start, const vbits weights[4], const int8_t *inputs) {
    __m256i pairs[4];
    UNROLL for (size_t i = 0; i < 4; i++) {
        int32_t quad;
        memcpy(&quad, inputs + 4 * i, sizeof quad);
        pairs[i] = _mm256_maddubs_epi16((__m256i)weights[i], _mm256_set1_epi32(quad));
    }
    __m256i sums = _mm256_add_epi16(_mm256_add_epi16(pairs[0], pairs[1]),
                                    _mm256_add_epi16(pairs[2], pairs[3]));
    return start + (vint)_mm256_madd_epi16(sums, _mm256_set1_epi16(1));
}

INLINE vint dot_shorts(vint sum, vfloat a, vfloat b) {
    sum += (vint)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    /* Keeps the compiler from regrouping the sums, which takes registers that a tile lacks. */
    __asm__("" : "+x"(sum));
    return sum;
}

INLINE void transpose(vfloat rows[LANES]) {
    /* Three perfect shuffles. The first two stay within halves of a register. */
    vfloat mixed[LANES];
    UNROLL for (int round = 0; round < 2; round++) {
        UNROLL for (size_t i = 0; i < LANES; i += 2) {
            size_t from = i / 4 * 4 + i / 2 % 2;
            mixed[i] = _mm256_unpacklo_ps(rows[from], rows[from + 2]);
            mixed[i + 1] = _mm256_unpackhi_ps(rows[from], rows[from + 2]);
        }
        memcpy(rows, mixed, sizeof mixed);
    }
    UNROLL for (size_t i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(mixed[i], mixed[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(mixed[i], mixed[i + 4], 0x31);
    }
}
