/* Products: packs the operands, and deals tiles to the threads. */
#include <omp.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/matrix.h"
#include "backend/cpu/tasks.h"

/* Inputs are taken a stretch of blocks at a time. A panel's stretch is unpacked once and meets a
 * band of rows, sized to stay in the cache. Stretches decide the order of sums; bands do not. */
#define STRETCH_BLOCKS ((size_t)64)

/* How far ahead the direct kernels fetch their weights. */
#define DIRECT_LEAD (4 * KIB)

struct plan {
    const struct multiplication *job;
    const struct tiling *tiling;
    const struct weight_kernels *kernels;
    const struct short_kernels *shorts; /* NULL unless they multiply */
    tile_kernel *multiply;
    bool direct, unpacks, narrow;
    size_t panel_width, panels; /* of all the products */
    size_t inputs, blocks, stretches, stretch_blocks;
    size_t tiles, bands;
    size_t threads;
    struct run *runs; /* [stretches, threads] */
    /* Rounds the input where the tiling's packer does not; else NULL. */
    const struct rounding_kernels *rounder;
    uint8_t *operand, *unpacked;
    size_t unpacked_bytes; /* for each thread, which also rounds its tiles there */
};

static const struct cpu_matrix *matrix_of(const struct product *product) {
    return (const struct cpu_matrix *)product->matrix;
}

static bool is_mx(enum format format) {
    return format == FORMAT_MXFP4 || format == FORMAT_MXFP8;
}

static enum arithmetic choose_arithmetic(const struct cpu *cpu, const struct multiplication *job) {
    enum format input = job->input_rounding.format;
    enum storage storage = matrix_of(job->products)->storage;
    if (input == FORMAT_NVFP4 && storage == STORAGE_NVFP4)
        return ARITHMETIC_INTEGER;
    bool exact = (input == FORMAT_FP8 && storage == STORAGE_FP8) ||
                 (is_mx(input) && is_mx(job->products->matrix->rounding.format));
    if (!cpu->level->tilings[ARITHMETIC_BF16] ||
        (cpu->backend.precision != PRECISION_BF16 && !exact))
        return ARITHMETIC_F32;
    /* Offsets are then summed apart, and a zero point would no longer give exactly zero. */
    bool has_direct = cpu->level->storages[storage]->in[ARITHMETIC_BF16].direct &&
                      job->products->matrix->rounding.format != FORMAT_INT4_ASYMMETRIC;
    return job->rows > DIRECT_ROWS || has_direct ? ARITHMETIC_BF16 : ARITHMETIC_F32;
}

static struct plan make_plan(const struct cpu *cpu, const struct multiplication *job) {
    enum arithmetic arithmetic = choose_arithmetic(cpu, job);
    const struct tiling *tiling = cpu->level->tilings[arithmetic];
    const struct short_kernels *shorts = arithmetic == ARITHMETIC_F32 ? cpu_shorts(cpu) : NULL;
    struct plan plan = {
        .job = job,
        .shorts = shorts,
        .tiling = tiling,
        .kernels = &cpu->level->storages[matrix_of(job->products)->storage]->in[arithmetic],
        .direct = job->rows <= DIRECT_ROWS && !shorts, /* or a row would depend on its batch */
        .narrow = cpu->backend.precision == PRECISION_BF16,
        .panel_width = cpu->level->panel_width,
        .inputs = job->products->matrix->inputs,
        .blocks = divide_up(job->products->matrix->inputs, BLOCK),
        .tiles = divide_up(job->rows, tiling->rows),
    };
    enum format input = job->input_rounding.format;
    if (!format_is_dense(input) && input != FORMAT_FP8 && arithmetic != ARITHMETIC_INTEGER)
        plan.rounder = level_rounding(cpu->level, input);
    for (size_t i = 0; i < job->product_count; i++)
        plan.panels += divide_up(job->products[i].matrix->outputs, plan.panel_width);
    plan.threads = (size_t)cpu_threads_for(&cpu->backend, job->rows * plan.inputs * plan.panels *
                                                              plan.panel_width);
    /* Decoding weights inside each tile is cheap if tiles are high, and cheaper still if few. */
    bool tall = plan.kernels->tall && (tiling->rows >= 12 || plan.tiles <= 6);
    plan.multiply = plan.direct   ? plan.kernels->direct
                    : plan.shorts ? plan.shorts->multiply
                    : tall        ? plan.kernels->tall
                                  : tiling->multiply;
    plan.unpacks = (plan.shorts || plan.multiply == tiling->multiply) && plan.kernels->unpack;
    size_t most_blocks = plan.direct ? plan.blocks : STRETCH_BLOCKS;
    plan.stretch_blocks = divide_up(plan.blocks, divide_up(plan.blocks, most_blocks));
    plan.stretches = divide_up(plan.blocks, plan.stretch_blocks);
    size_t tile_bytes =
        tiling->rows * plan.stretch_blocks * tiling->operand_bytes / (plan.shorts ? 2 : 1);
    plan.bands = divide_up(plan.tiles, size_max(cpu->cache_bytes / 2 / tile_bytes, 1));
    return plan;
}

static size_t tile_rows(const struct plan *plan, size_t tile) {
    return size_min(plan->tiling->rows, plan->job->rows - tile * plan->tiling->rows);
}

/* The lowest kernel that covers the tile's rows. */
static size_t tile_height(const struct plan *plan, size_t tile) {
    size_t height = plan->direct ? 1 : DIRECT_ROWS;
    while (height < tile_rows(plan, tile))
        height *= 2;
    return size_min(height, plan->tiling->rows);
}

static uint8_t *tile_operand(const struct plan *plan, size_t tile) {
    return plan->operand + tile * plan->tiling->rows * plan->blocks * plan->tiling->operand_bytes;
}

static void pack_tile(const struct plan *plan, size_t tile, size_t thread) {
    struct input_rows rows = {
        .values = plan->job->input + tile * plan->tiling->rows * plan->inputs,
        .rows = tile_rows(plan, tile),
        .width = plan->inputs,
        .height = tile_height(plan, tile),
        .rounding = plan->job->input_rounding,
        .narrow = plan->narrow,
    };
    if (plan->rounder) {
        float *rounded = (void *)(plan->unpacked + thread * plan->unpacked_bytes);
        plan->rounder->round(rounded,
                             &(struct scaled_values){rows.values,
                                                     (uint8_t *)(rounded + rows.rows * rows.width),
                                                     rows.rows, rows.width, rows.rounding});
        rows.values = rounded;
    }
    if (rows.rows < rows.height)
        memset(tile_operand(plan, tile), 0,
               plan->blocks * rows.height * plan->tiling->operand_bytes);
    plan->tiling->pack(tile_operand(plan, tile), &rows);
    for (size_t first = 0; plan->shorts && first < plan->blocks; first += plan->stretch_blocks)
        plan->shorts->shorten_operand(
            tile_operand(plan, tile) + first * rows.height * plan->tiling->operand_bytes,
            size_min(plan->stretch_blocks, plan->blocks - first), rows.height);
}

/* One stretch of one panel, for a band of tiles. */
static void multiply_panel(const struct plan *plan, size_t band, size_t first_block, size_t panel,
                           uint8_t *unpacked) {
    const struct product *product = product_with_panel(plan->job, &panel, plan->panel_width);
    const struct cpu_matrix *matrix = matrix_of(product);
    size_t column = panel * plan->panel_width;
    size_t first = band * plan->tiles / plan->bands, end = (band + 1) * plan->tiles / plan->bands;
    struct tile tile = {
        .weights = matrix_panel(matrix, panel) + first_block * matrix->block_bytes,
        .blocks = size_min(plan->stretch_blocks, plan->blocks - first_block),
        .grids = matrix_grids(matrix, panel, first_block),
        .columns = size_min(plan->panel_width, matrix->matrix.outputs - column),
        .stride = matrix->matrix.outputs,
        .bias = product->bias && first_block == 0 ? product->bias + column : NULL,
        .scale = plan->kernels->gain * tensor_scale(matrix->matrix.rounding) *
                 (plan->rounder ? 1 : tensor_scale(plan->job->input_rounding)),
        .accumulate = product->accumulate || first_block > 0,
        .ahead_bytes = divide_up(matrix->block_bytes, end - first),
    };
    tile.ahead = (uintptr_t)tile.weights + (plan->direct ? DIRECT_LEAD : matrix->panel_bytes);
    if (plan->unpacks) {
        plan->kernels->unpack(unpacked, tile.weights, tile.blocks, tile.grids);
        tile.weights = unpacked;
    }
    if (plan->shorts) {
        plan->shorts->shorten_weights(unpacked, tile.weights, tile.blocks);
        tile.weights = unpacked;
    }
    for (size_t i = first; i < end; i++) {
        tile.rows = tile_rows(plan, i);
        tile.height = tile_height(plan, i);
        tile.operand =
            tile_operand(plan, i) + first_block * tile.height * plan->tiling->operand_bytes;
        tile.output = product->output + i * plan->tiling->rows * tile.stride + column;
        plan->multiply(&tile);
        tile.ahead += tile.blocks * tile.ahead_bytes;
    }
}

/* Every band meets every panel. */
static void multiply_stretch(const struct plan *plan, size_t stretch, size_t thread) {
    struct dealer dealer = {plan->runs + stretch * plan->threads, plan->bands * plan->panels,
                            plan->threads, .thread = thread};
    for (size_t i; take_task(&dealer, &i);)
        multiply_panel(plan, i / plan->panels, stretch * plan->stretch_blocks, i % plan->panels,
                       plan->unpacked + thread * plan->unpacked_bytes);
}

static pare_status take_scratch(struct plan *plan, struct cpu *cpu) {
    const struct tiling *tiling = plan->tiling;
    size_t run_count = plan->stretches * plan->threads;
    size_t operand_bytes = plan->tiles * tiling->rows * plan->blocks * tiling->operand_bytes;
    size_t rounded_bytes = tiling->rows * plan->inputs * sizeof(float) +
                           rounding_scale_bytes(plan->job->input_rounding, plan->inputs);
    plan->unpacked_bytes = round_up(
        size_max(plan->stretch_blocks * tiling->weight_bytes, plan->rounder ? rounded_bytes : 0),
        LINE);
    plan->runs = cpu_scratch(cpu, run_count * sizeof *plan->runs +
                                      plan->threads * plan->unpacked_bytes + operand_bytes);
    if (!plan->runs)
        return PARE_NO_MEMORY;
    runs_start(plan->runs, run_count);
    plan->unpacked = (uint8_t *)(plan->runs + run_count);
    plan->operand = plan->unpacked + plan->threads * plan->unpacked_bytes;
    return PARE_OK;
}

pare_status cpu_multiply(struct backend *backend, const struct multiplication *job) {
    if (job->rows == 0)
        return PARE_OK;
    if (job->cast)
        return cpu_multiply_cast(backend, job);
    struct plan plan = make_plan(cpu_of(backend), job);
    TRY(take_scratch(&plan, cpu_of(backend)));
    if (plan.tiles == 1)
        pack_tile(&plan, 0, 0);
#pragma omp parallel num_threads((int)plan.threads)
    {
        if (plan.tiles > 1) {
#pragma omp for schedule(static)
            for (size_t tile = 0; tile < plan.tiles; tile++)
                pack_tile(&plan, tile, (size_t)omp_get_thread_num());
        }
        for (size_t stretch = 0; stretch < plan.stretches; stretch++) {
            if (stretch) {
#pragma omp barrier
            }
            multiply_stretch(&plan, stretch, (size_t)omp_get_thread_num());
        }
    }
    return PARE_OK;
}
