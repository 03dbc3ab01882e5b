/* NVFP4: an E4M3 step for each block. The order of operations is Model Optimizer's: another order
 * changes last bits, and through ties, codes. */
#include "numeric/codecs.h"

static struct grid fit(float low, float high, struct rounding rounding) {
    float wanted = fmaxf(-low, high) / (E2M1.largest * rounding.scale);
    return (struct grid){wanted == 0 ? 1 : wanted, 0};
}

static void write(uint8_t *frame, UNUSED size_t index, struct grid wanted,
                  UNUSED struct rounding rounding) {
    *frame = (uint8_t)minifloat_encode(E4M3, fmaxf(wanted.step, NVFP4_SMALLEST_BLOCK_SCALE));
}

static struct grid read(const uint8_t *frame, UNUSED size_t index) {
    return (struct grid){minifloat_decode(E4M3, *frame), 0};
}

const struct grid_codec nvfp4_grids = {1, 1, false, fit, NULL, write, read};
