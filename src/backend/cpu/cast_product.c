/* Products whose input is cast as in FP8 training. They serve sampling, and so mostly few rows. */
#include <omp.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/matrix.h"
#include "backend/cpu/tasks.h"

/* How far ahead the weights are fetched. */
#define LEAD (4 * KIB)

struct plan {
    const struct multiplication *job;
    const struct cast_tiling *tiling;
    size_t inputs, panel_width, panels; /* of all the products */
    size_t tiles, tile_bytes, band_tiles;
    size_t threads, unpacked_bytes;        /* the second for each */
    const struct weight_kernels *unpacker; /* of the weights, for a tile that cannot decode them */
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
    tile.ahead = (uintptr_t)tile.weights + (plan->tiles > 1 ? matrix->panel_bytes : LEAD);
    /* The last tile is the lowest. If it can, it unpacks the weights for the others as it goes. */
    for (size_t i = end_tile; i-- > first_tile;) {
        size_t row = i * plan->tiling->rows;
        tile.rows = size_min(plan->tiling->rows, plan->job->rows - row);
        tile.operand = operand + i * plan->tile_bytes;
        tile.output = product->output + row * tile.stride + column;
        if (tile.weights != unpacked && tile.rows > plan->tiling->direct_rows) {
            plan->unpacker->unpack(unpacked, tile.weights, tile.blocks, tile.grids);
            tile.weights = unpacked;
        }
        bool is_unpacked = tile.weights == unpacked;
        plan->tiling->multiply(&tile, is_unpacked,
                               is_unpacked || i == first_tile ? NULL : unpacked);
        tile.weights = unpacked;
        tile.ahead += tile.blocks * tile.ahead_bytes;
    }
}

static struct plan make_plan(const struct cpu *cpu, const struct multiplication *job) {
    const struct cpu_level *level = cpu->level;
    enum arithmetic fastest = level->tilings[ARITHMETIC_BF16] ? ARITHMETIC_BF16 : ARITHMETIC_F32;
    size_t inputs = job->products->matrix->inputs;
    struct plan plan = {
        .job = job,
        .tiling = level->cast_tiling,
        .inputs = inputs,
        .panel_width = level->panel_width,
        .tiles = divide_up(job->rows, level->cast_tiling->rows),
        .tile_bytes = divide_up(inputs, FP8_LARGEST_TILE) * level->cast_tiling->group_bytes,
        .unpacker = &level->storages[STORAGE_FP8]->in[fastest],
        .unpacked_bytes = divide_up(inputs, BLOCK) * level->tilings[fastest]->weight_bytes,
    };
    for (size_t i = 0; i < job->product_count; i++)
        plan.panels += divide_up(job->products[i].matrix->outputs, plan.panel_width);
    plan.band_tiles = size_max(cpu->cache_bytes / 2 / plan.tile_bytes, 1);
    plan.threads =
        (size_t)cpu_threads_for(&cpu->backend, job->rows * inputs * plan.panels * plan.panel_width);
    return plan;
}

pare_status cpu_multiply_cast(struct backend *backend, const struct multiplication *job) {
    struct plan plan = make_plan(cpu_of(backend), job);
    struct run *runs =
        cpu_scratch(cpu_of(backend), plan.threads * (sizeof *runs + plan.unpacked_bytes) +
                                         size_max(plan.tiles, plan.threads) * plan.tile_bytes);
    if (!runs)
        return PARE_NO_MEMORY;
    runs_start(runs, plan.threads);
    uint8_t *unpacked = (uint8_t *)(runs + plan.threads);
#pragma omp parallel num_threads((int)plan.threads)
    {
        size_t thread = (size_t)omp_get_thread_num();
        uint8_t *operand = unpacked + plan.threads * plan.unpacked_bytes;
        /* One tile is made sooner than it is handed from core to core. */
        if (plan.tiles == 1) {
            pack_tile(&plan, operand += thread * plan.tile_bytes, 0);
        } else {
#pragma omp for schedule(static)
            for (size_t tile = 0; tile < plan.tiles; tile++)
                pack_tile(&plan, operand, tile);
        }
        struct dealer dealer = {runs, divide_up(plan.tiles, plan.band_tiles) * plan.panels,
                                plan.threads, .thread = thread};
        for (size_t i; take_task(&dealer, &i);) {
            size_t first = i / plan.panels * plan.band_tiles;
            multiply_panel(&plan, operand, i % plan.panels, first,
                           size_min(first + plan.band_tiles, plan.tiles),
                           unpacked + thread * plan.unpacked_bytes);
        }
    }
    return PARE_OK;
}
