/* The rule for the steps of the MX formats. Inputs are rounded by it at every product, so kernels
 * have it inline. */
#ifndef PARE_NUMERIC_MX_H
#define PARE_NUMERIC_MX_H

#include "numeric/codecs.h"

enum {
    MX_BLOCK = 32
};

/* The rule of compressed-tensors: a largest magnitude from 1.75 times a power of two on takes the
 * next one. E4M3 then never clips, and E2M1 by a seventh at most. */
static inline float mx_wanted_step(float amax, float highest) {
    const uint32_t exponent = 0x7F800000;
    return float_from_bits((float_bits(amax) + 0x200000) & exponent) /
           float_from_bits(float_bits(highest) & exponent);
}

static inline float mx_bounded_step(float step) {
    return step > 0x1p126F ? 0x1p126F : step > LEAST_STEP ? step : LEAST_STEP;
}

#endif
