/* Packs the two sides of a contraction for the float tiles. */
#include "backend/cpu/kernels/panel.h"

/* How far ahead of their use a matrix's blocks are asked for. */
#define FETCHED_BLOCKS 3

/* LANES vectors along the rows of `values`, zero beyond its edges. */
INLINE void load_square(vfloat square[LANES], const float *values, size_t stride, size_t first_row,
                        size_t rows, size_t column, size_t columns) {
    if (first_row + LANES <= rows && column + LANES <= columns) {
        UNROLL for (size_t i = 0; i < LANES; i++) {
            square[i] = load(values + (first_row + i) * stride + column);
        }
        return;
    }
    for (size_t i = 0; i < LANES; i++)
        square[i] = first_row + i < rows && column < columns
                        ? load_up_to(values + (first_row + i) * stride + column, columns - column)
                        : splat(0);
}

INLINE vfloat load_codes(const uint8_t *codes, bool is_e5m2) {
    return is_e5m2 ? load_e5m2(codes) : load_e4m3(codes) * (1 / E4M3_AS_F16);
}

/* The same from an FP8 tensor. A square never reaches into a second tile, but for tiles of one row
 * or one column. */
INLINE void decode_square(vfloat square[LANES], const struct fp8_tensor *tensor, size_t first_row,
                          size_t column, bool bare) {
    const size_t columns = tensor->columns, count = size_min(left_of(columns, column), LANES);
    const size_t rows = count ? size_min(left_of(tensor->rows, first_row), LANES) : 0;
    const uint8_t *codes = rows ? tensor->codes + first_row * columns + column : tensor->codes;
    size_t stride = columns;
    uint8_t edge[LANES][LANES];
    if (rows < LANES || count < LANES) {
        memset(edge, 0, sizeof edge);
        for (size_t i = 0; i < rows; i++)
            memcpy(edge[i], codes + i * columns, count);
        codes = (const uint8_t *)edge;
        stride = LANES;
    }
    UNROLL for (size_t i = 0; i < LANES; i++) {
        square[i] = load_codes(codes + i * stride, tensor->scheme.is_e5m2);
    }
    if (bare || !rows)
        return;
    const float *steps = fp8_step_at(tensor, first_row, column);
    const size_t pitch = (size_t)(fp8_step_at(tensor, 1, 0) - tensor->steps);
    vfloat shared = tensor->scheme.tile_columns == 1 ? load_up_to(steps, count) : splat(*steps);
    UNROLL for (size_t i = 0; i < LANES; i++) {
        square[i] *= pitch && i < rows ? splat(steps[i * pitch]) : shared;
    }
}

/* The factor's elements from (row, column) on, a vector for each row. */
INLINE void load_factor(vfloat square[LANES], struct factor factor, bool bare, size_t row,
                        size_t rows, size_t column, size_t columns) {
    if (factor.fp8)
        decode_square(square, factor.fp8, factor.transposed ? column : row,
                      factor.transposed ? row : column, bare);
    else if (factor.transposed)
        load_square(square, factor.values, rows, column, columns, row, rows);
    else
        load_square(square, factor.values, columns, row, rows, column, columns);
    if (factor.transposed)
        transpose(square);
}

INLINE void put_inputs(const struct stretch *stretch, size_t row, size_t k, vfloat inputs) {
    size_t tile = row / FLOAT_TILE_ROWS, block = tile * stretch->blocks + k / BLOCK;
    size_t index = (block * FLOAT_TILE_ROWS + row % FLOAT_TILE_ROWS) * BLOCK + k % BLOCK;
#if NATIVE_BF16
    if (stretch->narrow) {
        vfloat halves = narrow_bf16(inputs, splat(0));
        memcpy(stretch->left + 2 * index, &halves, sizeof halves / 2);
        return;
    }
#endif
    store(stretch->left + 4 * index, stretch->narrow ? round_to_bf16(inputs) : inputs);
}

/* Asks for the square that lies `rows` down and `columns` across, if the tensor has it. */
INLINE void fetch_square(const float *values, size_t row, size_t rows, size_t column,
                         size_t columns) {
    if (!values || row + LANES > rows || column >= columns)
        return;
    UNROLL for (size_t i = 0; i < LANES; i++) {
        __builtin_prefetch(values + (row + i) * columns + column, 0, 2);
    }
}

static void pack_left(const struct stretch *given, size_t first, size_t count) {
    const struct stretch stretch = *given;
    const struct contraction job = *stretch.job;
    size_t depth = stretch.blocks * BLOCK, squares = divide_up(count, LANES);
    for (size_t i = 0; i < squares * (depth / LANES); i++) {
        /* In the order of memory. */
        size_t row = LANES * (job.left.transposed ? i % squares : i / (depth / LANES));
        size_t k = LANES * (job.left.transposed ? i / squares : i % (depth / LANES));
        size_t at_row = stretch.first_row + first + row, at_k = stretch.first_depth + k;
        if (job.left.transposed)
            fetch_square(job.left.values, at_k + (size_t)2 * LANES, job.depth, at_row, job.rows);
        else
            fetch_square(job.left.values, at_row, job.rows, at_k + (size_t)4 * LANES, job.depth);
        vfloat square[LANES];
        load_factor(square, job.left, stretch.bare, at_row, job.rows, at_k, job.depth);
        UNROLL for (size_t j = 0; j < LANES; j++) {
            if (row + j < count)
                put_inputs(&stretch, first + row + j, k, square[j]);
        }
    }
}

INLINE void put_weights(const struct stretch *stretch, size_t k, size_t column,
                        const vfloat square[LANES]) {
    size_t index = column / PANEL * stretch->blocks * BLOCK + k, half = column % PANEL / LANES;
#if NATIVE_BF16
    if (stretch->narrow) {
        UNROLL for (size_t j = 0; j < LANES; j += 2) {
            store(stretch->right + vector_offset((index + j) / 2, half),
                  pair_bf16(square[j], square[j + 1]));
        }
        return;
    }
#endif
    UNROLL for (size_t j = 0; j < LANES; j++) {
        store(stretch->right + vector_offset(index + j, half),
              stretch->narrow ? round_to_bf16(square[j]) : square[j]);
    }
}

static void pack_right(const struct stretch *given, size_t first) {
    const struct stretch stretch = *given;
    const struct contraction job = *stretch.job;
    for (size_t k = first; k < size_min(first + PANEL, stretch.blocks * BLOCK); k += LANES)
        for (size_t column = 0; column < round_up(job.columns, PANEL); column += LANES) {
            vfloat square[LANES];
            load_factor(square, job.right, stretch.bare, stretch.first_depth + k, job.depth, column,
                        job.columns);
            put_weights(&stretch, k, column, square);
        }
}

/* A matrix has an output in each lane, and here those are summed over: every square is turned. */
static void pack_matrix(const struct stretch *given, size_t first,
                        const struct stored_panel *panel) {
    const struct stretch stretch = *given;
    size_t columns = stretch.job->columns;
    for (size_t column = 0; column < round_up(columns, PANEL); column += BLOCK) {
        vfloat unpacked[BLOCK][2];
        const uint8_t *block = (const uint8_t *)unpacked;
        size_t ahead = column / BLOCK + FETCHED_BLOCKS;
        for (size_t i = 0; panel->blocks && ahead * BLOCK < columns && i < panel->block_bytes;
             i += LINE)
            __builtin_prefetch(panel->blocks + ahead * panel->block_bytes + i, 0, 2);
        if (!panel->blocks || column >= columns)
            memset(unpacked, 0, sizeof unpacked);
        else if (panel->kernels->unpack)
            panel->kernels->unpack((uint8_t *)unpacked,
                                   panel->blocks + column / BLOCK * panel->block_bytes, 1,
                                   (struct panel_grids){panel->grids.values, column / BLOCK,
                                                        panel->grids.group_blocks});
        else
            block = panel->blocks + column / BLOCK * panel->block_bytes;
        for (size_t half = 0; half < 2 && first + half * LANES < stretch.blocks * BLOCK; half++)
            for (size_t i = 0; i < BLOCK && column + i < round_up(columns, PANEL); i += LANES) {
                vfloat square[LANES];
                UNROLL for (size_t j = 0; j < LANES; j++) {
                    square[j] = read_plain(block, i + j, half);
                }
                transpose(square);
                put_weights(&stretch, first + half * LANES, column + i, square);
            }
    }
}

const struct factor_kernels AT_LEVEL(factor_kernels) = {pack_left, pack_right, pack_matrix};
