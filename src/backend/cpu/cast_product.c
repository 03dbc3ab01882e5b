/* Products whose input is cast as in FP8 training. They serve sampling, and so mostly few rows. */
#include <omp.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/matrix.h"

/* How far ahead the weights are fetched. */
#define LEAD (4 * KIB)

struct plan {
    const struct multiplication *job;
    const struct cast_tiling *tiling;
    size_t inputs, panel_width, panels; /* of all the products */
    size_t tiles, tile_bytes;
    const struct weight_kernels *unpacker; /* NULL where the tile decodes the weights */
};

static void pack_tile(const struct plan *plan, uint8_t *operand, size_t tile) {
    size_t row = tile * plan->tiling->rows;
    plan->tiling->pack(operand + tile * plan->tile_bytes, plan->job->input + row * plan->inputs,
                       size_min(plan->tiling->rows, plan->job->rows - row), plan->inputs,
                       *plan->job->cast);
}

static void multiply_panel(const struct plan *plan, const uint8_t *operand, size_t panel,
                           size_t first_tile, size_t end_tile, uint8_t *unpacked) {
    const struct product *product = product_with_panel(plan->job, &panel, plan->panel_width);
    const struct cpu_matrix *matrix = (const struct cpu_matrix *)product->matrix;
    size_t column = panel * plan->panel_width;
    struct tile tile = {
        .weights = matrix_panel(matrix, panel),
        .blocks = divide_up(plan->inputs, BLOCK),
        .grids = matrix_grids(matrix, panel, 0),
        .columns = size_min(plan->panel_width, matrix->matrix.outputs - column),
        .stride = matrix->matrix.outputs,
        .bias = product->bias ? product->bias + column : NULL,
        .accumulate = product->accumulate,
        .ahead_bytes = divide_up(matrix->block_bytes, end_tile - first_tile),
    };
    tile.ahead = (uintptr_t)tile.weights + (plan->unpacker ? matrix->panel_bytes : LEAD);
    if (plan->unpacker) {
        plan->unpacker->unpack(unpacked, tile.weights, tile.blocks, tile.grids);
        tile.weights = unpacked;
    }
    for (size_t i = first_tile; i < end_tile; i++) {
        size_t row = i * plan->tiling->rows;
        tile.rows = size_min(plan->tiling->rows, plan->job->rows - row);
        tile.operand = operand + i * plan->tile_bytes;
        tile.output = product->output + row * tile.stride + column;
        plan->tiling->multiply(&tile, plan->unpacker);
        tile.ahead += tile.blocks * tile.ahead_bytes;
    }
}

pare_status cpu_multiply_cast(struct backend *backend, const struct multiplication *job) {
    struct cpu *cpu = cpu_of(backend);
    struct plan plan = {job, cpu->level->cast_tiling, job->products->matrix->inputs,
                        .panel_width = cpu->level->panel_width};
    plan.tiles = divide_up(job->rows, plan.tiling->rows);
    plan.tile_bytes = divide_up(plan.inputs, FP8_LARGEST_TILE) * plan.tiling->group_bytes;
    for (size_t i = 0; i < job->product_count; i++)
        plan.panels += divide_up(job->products[i].matrix->outputs, plan.panel_width);
    int threads =
        cpu_threads_for(backend, job->rows * plan.inputs * plan.panels * plan.panel_width);
    size_t band = size_max(cpu->cache_bytes / 2 / plan.tile_bytes, 1);
    enum arithmetic fastest =
        cpu->level->tilings[ARITHMETIC_BF16] ? ARITHMETIC_BF16 : ARITHMETIC_F32;
    if (job->rows > plan.tiling->direct_rows)
        plan.unpacker = &cpu->level->storages[STORAGE_FP8]->in[fastest];
    size_t operand_bytes = size_max(plan.tiles, (size_t)threads) * plan.tile_bytes;
    size_t unpacked_bytes =
        divide_up(plan.inputs, BLOCK) * cpu->level->tilings[fastest]->weight_bytes;
    uint8_t *scratch = cpu_scratch(cpu, operand_bytes + (size_t)threads * unpacked_bytes);
    if (!scratch)
        return PARE_NO_MEMORY;
#pragma omp parallel num_threads(threads)
    {
        size_t thread = (size_t)omp_get_thread_num();
        uint8_t *operand = scratch, *unpacked = scratch + operand_bytes + thread * unpacked_bytes;
        /* One tile is made sooner than it is handed from core to core. */
        if (plan.tiles == 1) {
            pack_tile(&plan, operand += thread * plan.tile_bytes, 0);
        } else {
#pragma omp for schedule(static)
            for (size_t tile = 0; tile < plan.tiles; tile++)
                pack_tile(&plan, operand, tile);
        }
        for (size_t first = 0; first < plan.tiles; first += band) {
#pragma omp for schedule(static) nowait
            for (size_t panel = 0; panel < plan.panels; panel++)
                multiply_panel(&plan, operand, panel, first, size_min(first + band, plan.tiles),
                               unpacked);
        }
    }
    return PARE_OK;
}
