/* ggml's first types. A frame is the head of their block: an F16 step and, in Q4_1 and Q5_1, an F16
 * minimum. */
#include "numeric/codecs.h"

static void write(uint8_t *frame, UNUSED size_t index, struct grid wanted,
                  UNUSED struct rounding rounding) {
    store_f16(frame, wanted.step);
}

static struct grid read(const uint8_t *frame, UNUSED size_t index) {
    return (struct grid){load_f16(frame), 0};
}

const struct grid_codec half_grids = {1, 2, false, fit_extreme, NULL, write, read};

static void write_with_minimum(uint8_t *frame, UNUSED size_t index, struct grid wanted,
                               UNUSED struct rounding rounding) {
    store_f16(frame, wanted.step);
    store_f16(frame + 2, -wanted.offset);
}

static struct grid read_with_minimum(const uint8_t *frame, UNUSED size_t index) {
    return (struct grid){load_f16(frame), -load_f16(frame + 2)};
}

const struct grid_codec half_minimum_grids = {
    1, 4, true, fit_span, NULL, write_with_minimum, read_with_minimum};
