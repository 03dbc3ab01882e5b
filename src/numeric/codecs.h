/* The ways of storing grids that the table of formats names, and what they share. */
#ifndef PARE_NUMERIC_CODECS_H
#define PARE_NUMERIC_CODECS_H

#include "numeric/format.h"
#include "numeric/minifloat.h"

/* For the arguments that a format has no use for. */
#define UNUSED __attribute__((unused))

/* Keeps a scale's product with the smallest block scale normal. */
#define LEAST_STEP 0x1p-100F

extern const struct grid_codec nvfp4_grids, mx_grids, float_grids, zero_point_grids, half_grids,
    half_minimum_grids, k_grids, k_minimum_grids;

static inline float load_f16(const uint8_t *from) {
    uint16_t code;
    memcpy(&code, from, sizeof code);
    return minifloat_decode(E5M10, code);
}

static inline void store_f16(uint8_t *to, float value) {
    uint16_t code = (uint16_t)minifloat_encode(E5M10, value);
    memcpy(to, &code, sizeof code);
}

/* The nearest whole number within two others. NaN gives the lower. */
static inline float round_within(float value, float lowest, float highest) {
    const float anchor = 0x1.8p23F;
    return ((value > highest ? highest : value > lowest ? value : lowest) + anchor) - anchor;
}

/* ggml's rule: the value of the largest magnitude gets the lowest code, which has no opposite. */
static inline struct grid fit_extreme(float low, float high, struct rounding rounding) {
    const struct format_traits *format = format_traits(rounding.format);
    float extreme = -low > high ? low : high;
    return (struct grid){
        format->signed_steps ? extreme / format->lowest : fabsf(extreme) / format->highest, 0};
}

/* The codes span the values, and zero. */
static inline struct grid fit_span(float low, float high, struct rounding rounding) {
    const struct format_traits *format = format_traits(rounding.format);
    low = fminf(low, 0);
    float step = (fmaxf(high, 0) - low) / (format->highest - format->lowest);
    return (struct grid){step, format->lowest * step - low};
}

#endif
