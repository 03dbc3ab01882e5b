/* Rounding on a grid, as weights.c does it, for vectors. */
#ifndef PARE_BACKEND_CPU_ROUNDING_H
#define PARE_BACKEND_CPU_ROUNDING_H

#include "backend/cpu/kernels/kernels.h"

#define WHOLE_ANCHOR 0x1.8p23F

struct lane_grids {
    vfloat step, offset;
};

INLINE vfloat to_elements(struct lane_grids grids, vfloat values) {
    return (values + grids.offset) / choose(grids.step == 0, splat(INFINITY), grids.step);
}

/* The nearest whole number in the format's range, plus WHOLE_ANCHOR. */
INLINE vfloat anchor_whole(const struct format_traits *format, vfloat elements) {
    return smaller(splat(format->highest), larger(splat(format->lowest), elements)) + WHOLE_ANCHOR;
}

INLINE vfloat round_on_grids(const struct format_traits *format, struct lane_grids grids,
                             vfloat values) {
    vfloat elements = to_elements(grids, values);
    if (format->element == ELEMENT_E2M1)
        elements = round_to_minifloat(E2M1, elements);
    else if (format->element == ELEMENT_E4M3)
        elements = round_to_minifloat(E4M3, elements);
    else
        elements = anchor_whole(format, elements) - WHOLE_ANCHOR;
    return elements * grids.step - grids.offset;
}

#endif
