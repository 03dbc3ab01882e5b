/* Matrices with a row in each lane, and their products with a triangular factor. */
#ifndef PARE_BACKEND_CPU_LANES_H
#define PARE_BACKEND_CPU_LANES_H

#include "backend/cpu/kernels/kernels.h"

/* The rows of a factor that meet each vector while it is in a register. */
#define FACTOR_ROWS ((size_t)8)

/* Lanes from `rows` on get zeros. `order` may be NULL. */
INLINE void load_lanes(vfloat *columns, const float *values, size_t rows, size_t count,
                       const uint32_t *order) {
    if (rows < LANES)
        memset(columns, 0, count * sizeof *columns);
    for (size_t k = 0; k < count; k++)
        for (size_t lane = 0; lane < rows; lane++)
            columns[k][lane] = values[lane * count + (order ? order[k] : k)];
}

INLINE void store_lanes(float *values, const vfloat *columns, size_t rows, size_t count,
                        const uint32_t *order) {
    for (size_t k = 0; k < count; k++)
        for (size_t lane = 0; lane < rows; lane++)
            values[lane * count + (order ? order[k] : k)] = columns[k][lane];
}

/* sums[i] = the sum over j < depth of factor[i * row_step + j * depth_step] * columns[j] */
#define multiply_lanes AT_LEVEL(multiply_lanes)
void multiply_lanes(vfloat *sums, size_t count, const float *factor, size_t row_step,
                    size_t depth_step, const vfloat *columns, size_t depth);

/* One such sum. */
INLINE vfloat dot_lanes(const float *factor, size_t step, const vfloat *columns, size_t depth) {
    vfloat sums[4] = {0};
    size_t j = 0;
    for (; j + 4 <= depth; j += 4)
        UNROLL for (size_t i = 0; i < 4; i++) {
            sums[i] = fused(splat(factor[(j + i) * step]), columns[j + i], sums[i]);
        }
    for (; j < depth; j++)
        sums[0] = fused(splat(factor[j * step]), columns[j], sums[0]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

#endif
