/* FP8 and integers under plain steps. A frame is an F32 step and, if the format is asymmetric, an
 * F32 zero point: the element that stands for zero. */
#include "numeric/codecs.h"

/* compressed-tensors keeps steps in the model's type. One that fits it goes into every layout. */
static float storable(float step, enum format type) {
    if (step == 0)
        return 1;
    float size = fmaxf(fabsf(step), type == FORMAT_F16 ? 0x1p-24F : LEAST_STEP);
    if (type == FORMAT_F16)
        size = minifloat_decode(E5M10, minifloat_encode(E5M10, size));
    return copysignf(type == FORMAT_BF16 ? bf16_decode(bf16_encode(size)) : size, step);
}

static struct grid fit(float low, float high, struct rounding rounding) {
    return (struct grid){fmaxf(-low, high) / format_traits(rounding.format)->highest, 0};
}

static void write(uint8_t *frame, UNUSED size_t index, struct grid wanted,
                  struct rounding rounding) {
    float step = storable(wanted.step, rounding.step_type);
    memcpy(frame, &step, sizeof step);
}

static struct grid read(const uint8_t *frame, UNUSED size_t index) {
    struct grid grid = {0};
    memcpy(&grid.step, frame, sizeof grid.step);
    return grid;
}

const struct grid_codec float_grids = {1, sizeof(float), false, fit, NULL, write, read};

static void write_with_zero(uint8_t *frame, UNUSED size_t index, struct grid wanted,
                            struct rounding rounding) {
    const struct format_traits *format = format_traits(rounding.format);
    float step = storable(wanted.step, rounding.step_type);
    float both[2] = {step, round_within(wanted.offset / step, format->lowest, format->highest)};
    memcpy(frame, both, sizeof both);
}

static struct grid read_with_zero(const uint8_t *frame, UNUSED size_t index) {
    float both[2];
    memcpy(both, frame, sizeof both);
    return (struct grid){both[0], both[1] * both[0]};
}

const struct grid_codec zero_point_grids = {1,    sizeof(float[2]), true,          fit_span,
                                            NULL, write_with_zero,  read_with_zero};
