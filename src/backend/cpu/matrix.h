/* Weights in panels, as level.h lays them out. */
#ifndef PARE_BACKEND_CPU_MATRIX_H
#define PARE_BACKEND_CPU_MATRIX_H

#include "backend/cpu/level.h"

struct cpu_matrix {
    struct matrix matrix;
    enum format format; /* of the panels: under BF16 precision, all dense weights become BF16 */
    size_t block_bytes, panel_bytes;
    struct slab *slab;
    _Alignas(LINE) uint8_t panels[];
};

static inline const uint8_t *matrix_panel(const struct cpu_matrix *matrix, size_t panel) {
    return matrix->panels + panel * matrix->panel_bytes;
}

static inline float tensor_scale(struct rounding rounding) {
    return format_is_dense(rounding.format) ? 1 : rounding.scale;
}

#endif
