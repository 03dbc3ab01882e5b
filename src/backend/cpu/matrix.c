#include "backend/cpu/matrix.h"

#include "backend/cpu/cpu.h"
#include "base/size.h"

static bool has_offsets(const struct format_traits *format) {
    return format->grids && format->grids->has_offsets;
}

static enum storage storage_of(enum format format, enum precision precision) {
    const struct format_traits *traits = format_traits(format);
    if (format_is_dense(format) && precision == PRECISION_BF16)
        return STORAGE_BF16;
    if (format <= FORMAT_NVFP4)
        return (enum storage)format;
    if (traits->element != ELEMENT_INTEGER)
        return traits->element == ELEMENT_E2M1 ? STORAGE_E2M1 : STORAGE_E4M3;
    if (traits->bits == 8)
        return STORAGE_INT8;
    return (traits->bits == 4 ? STORAGE_INT4 : STORAGE_INT6) + has_offsets(traits);
}

static struct cpu_matrix *new_matrix(struct cpu *cpu, const struct weights *weights) {
    struct rounding rounding = weights->rounding;
    size_t width = cpu->level->panel_width;
    struct cpu_matrix head = {
        .matrix = {rounding, weights->rows, weights->columns},
        .storage = storage_of(rounding.format, cpu->backend.precision),
        .group_blocks = divide_up(rounding_group(rounding, weights->columns), BLOCK),
    };
    head.block_bytes = cpu->level->storages[head.storage]->block_bytes;
    head.panel_bytes = head.grids_at = divide_up(weights->columns, BLOCK) * head.block_bytes;
    if (head.storage >= STORAGE_E2M1)
        head.panel_bytes += rounding_groups(rounding, weights->columns) * width * sizeof(float) *
                            (1 + has_offsets(format_traits(rounding.format)));
    struct cpu_matrix *matrix = slab_take(
        &cpu->slab, &head.slab, sizeof head + divide_up(weights->rows, width) * head.panel_bytes);
    if (matrix)
        *matrix = head;
    return matrix;
}

pare_status cpu_update_matrix(struct backend *backend, struct matrix **updated,
                              const struct weights *weights) {
    struct cpu *cpu = cpu_of(backend);
    struct cpu_matrix *matrix = *updated ? (struct cpu_matrix *)*updated : new_matrix(cpu, weights);
    if (!matrix)
        return PARE_NO_MEMORY;
    size_t width = cpu->level->panel_width;
    matrix->matrix.rounding.scale = weights->rounding.scale;
#pragma omp parallel for num_threads(cpu_threads_for(backend, weights->rows * weights->columns))
    for (size_t first = 0; first < weights->rows; first += width) {
        struct weights rows = weights_slice(weights, first, size_min(width, weights->rows - first));
        cpu->level->storages[matrix->storage]->pack_panel(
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
