/* Contractions: both sides are packed a stretch at a time, and then meet in the float tiles. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/matrix.h"
#include "base/size.h"

/* Stretches decide the order of sums. Their depth is a multiple of every panel's width. */
#define STRETCH_DEPTH ((size_t)512)
#define DEPTH_STEP ((size_t)32)

/* The tiles that are packed at a time, and those that one thread packs. */
#define STRETCH_TILES ((size_t)128)
#define PACKED_TILES ((size_t)4)

struct plan {
    const struct contraction *job;
    const struct cpu_level *level;
    const struct tiling *tiling;
    const struct short_kernels *shorts; /* may be NULL */
    const struct cpu_matrix *matrix;    /* may be NULL */
    tile_kernel *multiply;
    size_t depth, panels, band_tiles;
    float scale;
};

static void pack_right(const struct plan *plan, const struct stretch *stretch, size_t first) {
    const struct cpu_matrix *matrix = plan->matrix;
    if (!matrix) {
        plan->level->factors->pack_right(stretch, first);
        return;
    }
    size_t output = stretch->first_depth + first;
    struct stored_panel panel = {
        .kernels = &plan->level->storages[matrix->storage]->in[ARITHMETIC_F32],
        .blocks = output < matrix->matrix.outputs
                      ? matrix_panel(matrix, output / plan->level->panel_width)
                      : NULL,
        .block_bytes = matrix->block_bytes,
    };
    if (panel.blocks)
        panel.grids = matrix_grids(matrix, output / plan->level->panel_width, 0);
    plan->level->factors->pack_matrix(stretch, first, &panel);
}

static uint8_t *tile_operand(const struct plan *plan, const struct stretch *stretch, size_t tile) {
    return stretch->left +
           tile * plan->tiling->rows * stretch->blocks * plan->tiling->operand_bytes;
}

static uint8_t *panel_weights(const struct plan *plan, const struct stretch *stretch,
                              size_t panel) {
    return stretch->right + panel * stretch->blocks * plan->tiling->weight_bytes;
}

static void pack_left(const struct plan *plan, const struct stretch *stretch, size_t first_tile,
                      size_t tiles) {
    size_t height = plan->tiling->rows;
    plan->level->factors->pack_left(stretch, first_tile * height, tiles * height);
    for (size_t i = first_tile; plan->shorts && i < first_tile + tiles; i++)
        plan->shorts->shorten_operand(tile_operand(plan, stretch, i), stretch->blocks, height);
}

static void multiply_panel(const struct plan *plan, const struct stretch *stretch, size_t panel,
                           size_t first_tile, size_t end_tile) {
    const struct contraction *job = plan->job;
    const struct tiling *tiling = plan->tiling;
    size_t column = panel * plan->level->panel_width;
    struct tile tile = {
        .weights = panel_weights(plan, stretch, panel),
        .blocks = stretch->blocks,
        .height = tiling->rows,
        .columns = size_min(plan->level->panel_width, job->columns - column),
        .stride = job->columns,
        .scale = plan->scale,
        .accumulate = job->accumulate || stretch->first_depth > 0,
    };
    for (size_t i = first_tile; i < end_tile; i++) {
        size_t row = stretch->first_row + i * tiling->rows;
        if (job->lower && row + tiling->rows <= column)
            continue;
        tile.rows = size_min(tiling->rows, job->rows - row);
        tile.operand = tile_operand(plan, stretch, i);
        tile.output = job->output + row * job->columns + column;
        plan->multiply(&tile);
    }
}

/* Every thread of the team calls this. */
static void contract_stretch(const struct plan *plan, const struct stretch *stretch) {
    size_t height = plan->tiling->rows, width = plan->level->panel_width;
    size_t tiles = size_min(STRETCH_TILES, divide_up(plan->job->rows - stretch->first_row, height));
    size_t bands = divide_up(tiles, plan->band_tiles);
    if (stretch->first_row == 0) {
#pragma omp for schedule(dynamic) nowait
        for (size_t first = 0; first < stretch->blocks * BLOCK; first += width)
            pack_right(plan, stretch, first);
    }
#pragma omp for schedule(dynamic)
    for (size_t tile = 0; tile < tiles; tile += PACKED_TILES)
        pack_left(plan, stretch, tile, size_min(PACKED_TILES, tiles - tile));
    if (plan->shorts && stretch->first_row == 0) {
#pragma omp for schedule(dynamic)
        for (size_t i = 0; i < plan->panels; i++)
            plan->shorts->shorten_weights(panel_weights(plan, stretch, i),
                                          panel_weights(plan, stretch, i), stretch->blocks);
    }
#pragma omp for schedule(dynamic)
    for (size_t i = 0; i < bands * plan->panels; i++) {
        size_t band = i / plan->panels;
        multiply_panel(plan, stretch, i % plan->panels, band * tiles / bands,
                       (band + 1) * tiles / bands);
    }
}

static bool is_narrow(const struct backend *backend, const struct contraction *job) {
    return backend->precision == PRECISION_BF16 && !job->exact;
}

static struct plan make_plan(const struct cpu *cpu, const struct contraction *job) {
    const struct cpu_level *level = cpu->level;
    bool paired = is_narrow(&cpu->backend, job) && level->tilings[ARITHMETIC_BF16];
    struct plan plan = {
        .job = job,
        .level = level,
        .tiling = level->tilings[paired ? ARITHMETIC_BF16 : ARITHMETIC_F32],
        .shorts = job->exact ? NULL : cpu_shorts(cpu),
        .matrix = (const struct cpu_matrix *)job->right.matrix,
        .depth = round_up(divide_up(job->depth, divide_up(job->depth, STRETCH_DEPTH)), DEPTH_STEP),
        .panels = divide_up(job->columns, level->panel_width),
        .scale = job->scale,
    };
    plan.multiply = plan.shorts ? plan.shorts->multiply : plan.tiling->multiply;
    size_t tile_bytes = plan.tiling->rows * plan.depth / BLOCK * plan.tiling->operand_bytes;
    plan.band_tiles =
        size_max(cpu->cache_bytes / 3 / (plan.shorts ? tile_bytes / 2 : tile_bytes), 1);
    /* A narrow result has too few panels to go round. */
    if (plan.panels < 4 * (size_t)cpu->backend.threads)
        plan.band_tiles = size_min(plan.band_tiles, PACKED_TILES);
    if (plan.matrix)
        plan.scale *= level->storages[plan.matrix->storage]->in[ARITHMETIC_F32].gain *
                      tensor_scale(plan.matrix->matrix.rounding);
    return plan;
}

pare_status cpu_contract(struct backend *backend, const struct contraction *job) {
    struct plan plan = make_plan(cpu_of(backend), job);
    size_t blocks = plan.depth / BLOCK, rows = STRETCH_TILES * plan.tiling->rows;
    size_t right_bytes = round_up(plan.panels * blocks * plan.tiling->weight_bytes, LINE);
    uint8_t *scratch =
        cpu_scratch(cpu_of(backend), right_bytes + rows * blocks * plan.tiling->operand_bytes);
    if (!scratch)
        return PARE_NO_MEMORY;
#pragma omp parallel num_threads(cpu_threads_for(backend, job->rows * job->columns * job->depth))
    for (size_t depth = 0; depth < job->depth; depth += plan.depth)
        for (size_t row = 0; row < job->rows; row += rows) {
            struct stretch stretch = {
                .job = job,
                .first_row = row,
                .first_depth = depth,
                .blocks = divide_up(size_min(plan.depth, job->depth - depth), BLOCK),
                .left = scratch + right_bytes,
                .right = scratch,
                .narrow = is_narrow(backend, job),
            };
            contract_stretch(&plan, &stretch);
        }
    return PARE_OK;
}
