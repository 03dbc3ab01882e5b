/* The rule of numeric/fp8.h, for vectors. */
#ifndef PARE_BACKEND_CPU_CASTING_H
#define PARE_BACKEND_CPU_CASTING_H

#include "backend/cpu/kernels/kernels.h"

/* `larger` may drop a NaN, but never the infinity that this makes of it. */
INLINE vfloat size_for_amax(vfloat values) {
    return smaller(magnitude(values), splat(INFINITY));
}

/* fp8_scale, in each lane. */
INLINE vfloat scales_for(struct fp8_scheme scheme, vfloat amax) {
    vfloat scales = smaller(splat(FP8_LARGEST_SCALE), fp8_type(scheme).largest / amax);
    if (scheme.powers_of_two)
        scales = (vfloat)((vbits)scales & 0x7F800000);
    return choose(amax == 0, splat(1), scales) + nan_unless_finite(amax);
}

#endif
