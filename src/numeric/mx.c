/* The MX formats: a byte for each block, which is the biased exponent of its step. */
#include "numeric/mx.h"

static struct grid fit(float low, float high, struct rounding rounding) {
    return (struct grid){mx_wanted_step(fmaxf(-low, high), format_traits(rounding.format)->highest),
                         0};
}

static void write(uint8_t *frame, UNUSED size_t index, struct grid wanted,
                  UNUSED struct rounding rounding) {
    *frame = (uint8_t)((float_bits(mx_bounded_step(wanted.step)) + 0x400000) >> 23);
}

static struct grid read(const uint8_t *frame, UNUSED size_t index) {
    return (struct grid){*frame ? float_from_bits((uint32_t)*frame << 23) : 0x1p-127F, 0};
}

const struct grid_codec mx_grids = {1, 1, false, fit, NULL, write, read};
