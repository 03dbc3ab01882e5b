/* Weights in panels, as level.h lays them out. */
#ifndef PARE_BACKEND_CPU_MATRIX_H
#define PARE_BACKEND_CPU_MATRIX_H

#include "backend/cpu/level.h"

struct cpu_matrix {
    struct matrix matrix;
    enum storage storage; /* under BF16 precision, all dense weights become BF16 */
    size_t block_bytes, panel_bytes;
    size_t grids_at, group_blocks;
    struct slab *slab;
    _Alignas(LINE) uint8_t panels[];
};

static inline const uint8_t *matrix_panel(const struct cpu_matrix *matrix, size_t panel) {
    return matrix->panels + panel * matrix->panel_bytes;
}

static inline struct panel_grids matrix_grids(const struct cpu_matrix *matrix, size_t panel,
                                              size_t first_block) {
    return (struct panel_grids){(const void *)(matrix_panel(matrix, panel) + matrix->grids_at),
                                first_block, matrix->group_blocks};
}

/* *panel counts through all products of a multiplication, and is left counting within its own. */
static inline const struct product *product_with_panel(const struct multiplication *job,
                                                       size_t *panel, size_t panel_width) {
    const struct product *product = job->products;
    for (; *panel * panel_width >= product->matrix->outputs; product++)
        *panel -= divide_up(product->matrix->outputs, panel_width);
    return product;
}

#endif
