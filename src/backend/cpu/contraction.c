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

/* No level's tiles are higher or wider. */
#define LARGEST_SIDE 32

struct plan {
    const struct contraction *job;
    const struct cpu_level *level;
    const struct tiling *tiling;
    const struct short_kernels *shorts; /* may be NULL */
    const struct cpu_matrix *matrix;    /* may be NULL */
    tile_kernel *multiply;
    size_t depth, panels, band_tiles;
    float scale;
    bool bare;         /* the steps of FP8 are not packed with the elements */
    size_t step_depth; /* they then wait for sums over so much; 0 if they are in `scale` */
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

/* The steps of `count` rows of the left factor, or columns of the right one, at some depth. They
 * either have one each, or lie within one tile. */
static void gather_steps(float *steps, const struct fp8_tensor *tensor, bool depth_runs_down,
                         size_t first, size_t count, size_t depth) {
    const float *from =
        depth_runs_down ? fp8_step_at(tensor, depth, first) : fp8_step_at(tensor, first, depth);
    size_t pitch = (size_t)(fp8_step_at(tensor, !depth_runs_down, depth_runs_down) - tensor->steps);
    for (size_t i = 0; i < count; i++)
        steps[i] = from[i * pitch];
}

struct column_steps {
    float at[STRETCH_DEPTH / DEPTH_STEP][LARGEST_SIDE];
};

static void multiply_with_steps(const struct plan *plan, const struct stretch *stretch,
                                struct tile tile, size_t row, const struct column_steps *columns) {
    const struct factor *left = &plan->job->left;
    size_t run = plan->step_depth / BLOCK;
    float rows[LARGEST_SIDE];
    tile.row_scales = rows;
    for (size_t first = 0, i = 0; first < stretch->blocks; first += run, i++) {
        gather_steps(rows, left->fp8, left->transposed, row, tile.rows,
                     stretch->first_depth + first * BLOCK);
        tile.column_scales = columns->at[i];
        tile.blocks = size_min(run, stretch->blocks - first);
        plan->multiply(&tile);
        tile.operand += tile.blocks * tile.height * plan->tiling->operand_bytes;
        tile.weights += tile.blocks * plan->tiling->weight_bytes;
        tile.accumulate = true;
        tile.bias = NULL;
    }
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
        .bias = job->bias && stretch->first_depth == 0 ? job->bias + column : NULL,
        .accumulate = job->accumulate || stretch->first_depth > 0,
    };
    struct column_steps steps;
    for (size_t i = 0; plan->step_depth && i * plan->step_depth < stretch->blocks * BLOCK; i++)
        gather_steps(memset(steps.at[i], 0, sizeof *steps.at), job->right.fp8,
                     !job->right.transposed, column, tile.columns,
                     stretch->first_depth + i * plan->step_depth);
    for (size_t i = first_tile; i < end_tile; i++) {
        size_t row = stretch->first_row + i * tiling->rows;
        if (job->lower && row + tiling->rows <= column)
            continue;
        tile.rows = size_min(tiling->rows, job->rows - row);
        tile.operand = tile_operand(plan, stretch, i);
        tile.output = job->output + row * job->columns + column;
        if (plan->step_depth)
            multiply_with_steps(plan, stretch, tile, row, &steps);
        else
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

/* FP8 takes BF16 only where that is faster, and loses nothing by it. */
static bool is_narrow(const struct cpu *cpu, const struct contraction *job) {
    return job->left.fp8 ? cpu->level->tilings[ARITHMETIC_BF16] != NULL
                         : cpu->backend.precision == PRECISION_BF16 && !job->exact;
}

/* Powers of two can be packed with their elements, which is faster. But a forward product in square
 * tiles must have the sums of a multiplication with a cast. */
static size_t step_depth(const struct contraction *job) {
    struct fp8_scheme left = job->left.fp8->scheme, right = job->right.fp8->scheme;
    size_t depth = size_min(job->left.transposed ? left.tile_rows : left.tile_columns,
                            job->right.transposed ? right.tile_columns : right.tile_rows);
    bool packs = left.powers_of_two && right.powers_of_two &&
                 !(job->right.transposed && right.tile_rows == FP8_LARGEST_TILE);
    return packs ? 0 : size_min(depth, STRETCH_DEPTH);
}

static bool is_one_tile(const struct fp8_tensor *tensor) {
    return tensor->scheme.tile_rows == FP8_WHOLE && tensor->scheme.tile_columns == FP8_WHOLE;
}

static struct plan make_plan(const struct cpu *cpu, const struct contraction *job) {
    const struct cpu_level *level = cpu->level;
    bool paired = is_narrow(cpu, job) && level->tilings[ARITHMETIC_BF16];
    struct plan plan = {
        .job = job,
        .level = level,
        .tiling = level->tilings[paired ? ARITHMETIC_BF16 : ARITHMETIC_F32],
        .shorts = job->exact || job->left.fp8 ? NULL : cpu_shorts(cpu),
        .matrix = (const struct cpu_matrix *)job->right.matrix,
        .depth = round_up(divide_up(job->depth, divide_up(job->depth, STRETCH_DEPTH)), DEPTH_STEP),
        .panels = divide_up(job->columns, level->panel_width),
        .scale = job->scale,
        .step_depth = job->left.fp8 ? step_depth(job) : 0,
    };
    plan.bare = plan.step_depth > 0;
    if (plan.bare && is_one_tile(job->left.fp8) && is_one_tile(job->right.fp8)) {
        plan.scale *= *job->left.fp8->steps * *job->right.fp8->steps;
        plan.step_depth = 0;
    }
    if (plan.step_depth)
        plan.depth = round_up(plan.depth, size_min(plan.step_depth, FP8_LARGEST_TILE));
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
                .narrow = is_narrow(cpu_of(backend), job),
                .bare = plan.bare,
            };
            contract_stretch(&plan, &stretch);
        }
    return PARE_OK;
}
