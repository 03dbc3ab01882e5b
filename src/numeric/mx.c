/* The MX formats: a byte for each block, which is the biased exponent of its step. */
#include "numeric/codecs.h"

#define EXPONENT 0x7F800000U

/* The rule of compressed-tensors: a largest magnitude from 1.75 times a power of two on takes the
 * next one. E4M3 then never clips, and E2M1 by a seventh at most. */
static struct grid fit(float low, float high, struct rounding rounding) {
    float binade = float_from_bits((float_bits(fmaxf(-low, high)) + 0x200000) & EXPONENT);
    float top = float_from_bits(float_bits(format_traits(rounding.format)->highest) & EXPONENT);
    return (struct grid){binade / top, 0};
}

static void write(uint8_t *frame, UNUSED size_t index, struct grid wanted,
                  UNUSED struct rounding rounding) {
    float step = fminf(fmaxf(wanted.step, LEAST_STEP), 0x1p126F);
    *frame = (uint8_t)((float_bits(step) + 0x400000) >> 23);
}

static struct grid read(const uint8_t *frame, UNUSED size_t index) {
    return (struct grid){*frame ? float_from_bits((uint32_t)*frame << 23) : 0x1p-127F, 0};
}

const struct grid_codec mx_grids = {1, 1, false, fit, NULL, write, read};
