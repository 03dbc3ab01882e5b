/* AVX-512 on any processor: SIMDe, and plain loops for the instructions that SIMDe 0.7 lacks.
 * Included before each kernel. */
#define CPU_EMULATED
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include "numeric/minifloat.h"

union register512 {
    simde__m512 floats;
    simde__m512i integers;
    simde__m256i half;
    simde__m128i quarter;
    float f32[16];
    uint32_t u32[16];
    uint16_t u16[32];
    uint8_t u8[64];
};

static inline simde__m512 emulate_load(uint16_t mask, const float *from) {
    union register512 result;
    for (int i = 0; i < 16; i++)
        result.f32[i] = mask >> i & 1 ? from[i] : 0;
    return result.floats;
}

static inline void emulate_store(float *to, uint16_t mask, simde__m512 values) {
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            to[i] = (union register512){values}.f32[i];
}

static inline float emulate_reduce(simde__m512 values, int largest) {
    union register512 r = {values};
    for (int step = 8; step; step /= 2)
        for (int i = 0; i < step; i++)
            r.f32[i] = largest ? fmaxf(r.f32[i], r.f32[i + step]) : r.f32[i] + r.f32[i + step];
    return r.f32[0];
}

static inline simde__m512 emulate_widen(simde__m256i halves) {
    union register512 from = {.half = halves}, result;
    for (int i = 0; i < 16; i++)
        result.f32[i] = minifloat_decode(E5M10, from.u16[i]);
    return result.floats;
}

static inline simde__m128i emulate_low_bytes(simde__m512i words) {
    union register512 from = {.integers = words}, result;
    for (int i = 0; i < 16; i++)
        result.u8[i] = (uint8_t)from.u32[i];
    return result.quarter;
}

static inline simde__m512 emulate_narrow(simde__m512 high, simde__m512 low) {
    union register512 result;
    for (int i = 0; i < 32; i++)
        result.u16[i] = bf16_encode((union register512){i < 16 ? low : high}.f32[i % 16]);
    return result.floats;
}

static inline uint64_t emulate_test_none(simde__m512i a, simde__m512i b, int lanes) {
    union register512 x = {.integers = a}, y = {.integers = b};
    uint64_t mask = 0;
    for (int i = 0; i < lanes; i++)
        mask |= (uint64_t) !(lanes == 64 ? x.u8[i] & y.u8[i] : x.u16[i] & y.u16[i]) << i;
    return mask;
}

/* SIMDe's own is not fused, and the integer kernel depends on that. */
static inline simde__m512 emulate_fused(simde__m512 a, simde__m512 b, simde__m512 c) {
    union register512 x = {a}, y = {b}, result = {c};
    for (int i = 0; i < 16; i++)
        result.f32[i] = (float)((double)x.f32[i] * y.f32[i] + result.f32[i]);
    return result.floats;
}

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef _mm512_fmadd_ps
#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_reduce_add_ps
#undef _mm512_reduce_max_ps
#undef _mm512_cvtph_ps
#undef _mm512_cvtepi32_epi8
#define _mm512_fmadd_ps emulate_fused
#define _mm512_maskz_loadu_ps emulate_load
#define _mm512_mask_storeu_ps emulate_store
#define _mm512_reduce_add_ps(values) emulate_reduce(values, 0)
#define _mm512_reduce_max_ps(values) emulate_reduce(values, 1)
#define _mm512_cvtph_ps emulate_widen
#define _mm512_cvtepi32_epi8 emulate_low_bytes
#define _mm512_cvtne2ps_pbh emulate_narrow
#define _mm512_testn_epi8_mask(a, b) emulate_test_none(a, b, 64)
#define _mm512_testn_epi16_mask(a, b) ((uint32_t)emulate_test_none(a, b, 32))
#define _kortestz_mask64_u8(a, b) (!((a) | (b)))
#define __m512bh simde__m512bh
// NOLINTEND(bugprone-reserved-identifier)
