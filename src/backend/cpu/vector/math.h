/* Functions of vectors, the same at every level. */
#ifndef PARE_BACKEND_CPU_MATH_H
#define PARE_BACKEND_CPU_MATH_H

#include "backend/cpu/vector/vector.h"
#include "numeric/minifloat.h"

#define LOG2_E 1.44269504088896341F

/* 2^x within 2 units of the last place, for x up to 127. Exactly 0 from -127 down; keeps NaN. */
INLINE vfloat power_of_two(vfloat x) {
    const float anchor = 0x1.8p23F + 127; /* leaves the biased, rounded exponent in the low bits */
    x = larger(splat(-127), x);
    vfloat anchored = x + anchor;
    vfloat fraction = x - (anchored - anchor);
    /* Taylor's series: ln(2)^n / n! */
    static const float terms[] = {1.3333558e-3F, 9.6181291e-3F, 5.5504109e-2F,
                                  0.24022651F,   0.69314718F,   1};
    vfloat series = splat(1.5403530e-4F);
    UNROLL for (size_t i = 0; i < sizeof terms / sizeof *terms; i++) {
        series = fused(series, fraction, splat(terms[i]));
    }
    return series * (vfloat)((vbits)anchored << 23);
}

/* 0 for a finite value. */
INLINE vfloat nan_unless_finite(vfloat x) {
    return x * 0;
}

INLINE vfloat round_to_bf16(vfloat x) {
    vbits bits = (vbits)x;
    vfloat rounded = (vfloat)((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
    return choose((vint)magnitude(x) > 0x7F800000, splat(NAN), rounded);
}

/* A magnitude on its way to a minifloat; see minifloat_encode. */
struct anchored {
    vfloat anchor, sum;
};

INLINE struct anchored anchor_magnitude(struct minifloat type, vfloat x) {
    vfloat clamped = smaller(splat(type.largest), magnitude(x));
    vfloat lowest = splat(float_from_bits(minifloat_lowest_exponent(type) << 23));
    vbits exponent = (vbits)larger(clamped, lowest) & 0x7F800000;
    vfloat anchor = (vfloat)(exponent + ((23U - type.mantissa_bits) << 23));
    return (struct anchored){anchor, clamped + anchor};
}

/* Keeps NaN. */
INLINE vfloat round_to_minifloat(struct minifloat type, vfloat x) {
    struct anchored a = anchor_magnitude(type, x);
    return (vfloat)((vbits)(a.sum - a.anchor) | sign_bits(x));
}

INLINE vint encode_minifloat(struct minifloat type, vfloat x) {
    struct anchored a = anchor_magnitude(type, x);
    vbits binades =
        ((vbits)a.anchor >> 23) - (minifloat_lowest_exponent(type) + 23 - type.mantissa_bits);
    vbits sign = (vbits)(x < 0) & minifloat_sign(type);
    return (vint)(sign + (binades << type.mantissa_bits) + ((vbits)a.sum - (vbits)a.anchor));
}

/* E4M3 codes, as F16 sees their bits, are 2^-8 times their value. NaN codes read as 480. */
#define E4M3_AS_F16 0x1p-8F

/* The values of LANES E4M3 codes, times E4M3_AS_F16. */
INLINE vfloat load_e4m3(const uint8_t *codes) {
    return widen_f16(load_signed_bytes(codes) * 128 & (int16_t)0xBF80);
}

/* E5M2 is the upper half of F16. */
INLINE vfloat load_e5m2(const uint8_t *codes) {
    return widen_f16(load_signed_bytes(codes) * 256);
}

#endif
