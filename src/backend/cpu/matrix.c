#include "backend/cpu/matrix.h"

#include "backend/cpu/cpu.h"
#include "base/size.h"

static struct cpu_matrix *new_matrix(struct cpu *cpu, const struct weights *weights) {
    enum format format = weights->rounding.format;
    if (format_is_dense(format) && cpu->backend.precision == PRECISION_BF16)
        format = FORMAT_BF16;
    size_t width = cpu->level->panel_width;
    size_t block_bytes =
        format_code_bytes(format, BLOCK * width) + format_scale_bytes(format, BLOCK * width);
    size_t panel_bytes = divide_up(weights->columns, BLOCK) * block_bytes;
    struct slab *slab;
    struct cpu_matrix *matrix = slab_take(
        &cpu->slab, &slab, sizeof *matrix + divide_up(weights->rows, width) * panel_bytes);
    if (matrix)
        *matrix = (struct cpu_matrix){{weights->rounding, weights->rows, weights->columns},
                                      format,
                                      block_bytes,
                                      panel_bytes,
                                      slab};
    return matrix;
}

pare_status cpu_update_matrix(struct backend *backend, struct matrix **updated,
                              const struct weights *weights) {
    struct cpu *cpu = cpu_of(backend);
    struct cpu_matrix *matrix = *updated ? (struct cpu_matrix *)*updated : new_matrix(cpu, weights);
    if (!matrix)
        return PARE_NO_MEMORY;
    size_t width = cpu->level->panel_width;
#pragma omp parallel for num_threads(cpu_threads_for(backend, weights->rows * weights->columns))
    for (size_t first = 0; first < weights->rows; first += width) {
        struct weights rows = weights_slice(weights, first, size_min(width, weights->rows - first));
        cpu->level->formats[matrix->format]->pack_panel(
            matrix->panels + first / width * matrix->panel_bytes, &rows);
    }
    *updated = &matrix->matrix;
    return PARE_OK;
}

pare_status cpu_load_matrix(struct backend *backend, struct matrix **loaded,
                            const struct weights *weights) {
    *loaded = NULL;
    return cpu_update_matrix(backend, loaded, weights);
}

void cpu_release_matrix(struct backend *backend, struct matrix *matrix) {
    (void)backend;
    if (matrix)
        slab_release(((struct cpu_matrix *)matrix)->slab);
}
