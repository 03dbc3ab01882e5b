/* The linear algebra that fits weights to calibration data. */
#include "backend/cpu/kernels/lanes.h"

#define PROFILED ((size_t)4) /* vectors of columns at a time */

INLINE vfloat gather(const struct rearrangement *job, size_t row, size_t first, size_t count) {
    vfloat values = {0};
    for (size_t lane = 0; lane < size_min(count, LANES); lane++) {
        size_t column = job->column_order ? job->column_order[first + lane] : first + lane;
        values[lane] = job->symmetric && column > row ? job->from[column * job->from_stride + row]
                                                      : job->from[row * job->from_stride + column];
    }
    return values;
}

static void rearrange(const struct rearrangement *given, size_t index) {
    const struct rearrangement job = *given;
    size_t row = job.row_order ? job.row_order[index] : index;
    float *to = job.to + index * job.to_stride, gain = job.row_gains ? job.row_gains[index] : 1;
    for (size_t i = 0; i < job.columns; i += LANES) {
        size_t left = job.columns - i;
        vfloat values = job.column_order || job.symmetric
                            ? gather(&job, row, i, left)
                            : load_up_to(job.from + row * job.from_stride + i, left);
        values *= gain;
        if (job.column_gains)
            values *= load_up_to(job.column_gains + i, left);
        store_up_to(to + i, job.subtract ? load_up_to(to + i, left) - values : values, left);
    }
}

/* `vectors` vectors of columns, of which the last may be short. Their sums stay in registers. */
INLINE void profile_vectors(const struct profile *job, size_t first, size_t vectors, size_t last) {
    vfloat squares[PROFILED] = {0}, amax[PROFILED] = {0};
    UNROLL for (size_t v = 0; v < vectors; v++) {
        if (job->column_squares)
            squares[v] = load_up_to(job->column_squares + first + v * LANES, last);
        if (job->column_amax)
            amax[v] = load_up_to(job->column_amax + first + v * LANES, last);
    }
    for (size_t row = 0; row < job->rows; row++) {
        float weight = job->row_weights ? job->row_weights[row] : 1;
        UNROLL for (size_t v = 0; v < vectors; v++) {
            size_t at = row * job->columns + first + v * LANES;
            vfloat values = load_up_to(job->values + at, last);
            if (job->factors)
                values *= load_up_to(job->factors + at, last);
            squares[v] = fused(values * weight, values, squares[v]);
            amax[v] = larger(amax[v], magnitude(values));
        }
    }
    UNROLL for (size_t v = 0; v < vectors; v++) {
        if (job->column_squares)
            store_up_to(job->column_squares + first + v * LANES, squares[v], last);
        if (job->column_amax)
            store_up_to(job->column_amax + first + v * LANES, amax[v], last);
    }
}

static void profile_columns(const struct profile *job, size_t first, size_t count) {
    size_t i = 0;
    for (; i + PROFILED * LANES <= count; i += PROFILED * LANES)
        profile_vectors(job, first + i, PROFILED, LANES);
    for (; i < count; i += LANES)
        profile_vectors(job, first + i, 1, count - i);
}

/* Bands are whole, but for the last, which has no later rows. */
static void eliminate(const struct factorization *job, size_t first_row, size_t end_row,
                      size_t column) {
    const size_t size = job->size, height = 4;
    for (size_t row = first_row; row < end_row; row += height) {
        vfloat sums[4][2] = {0};
        for (const float *later = job->matrix + end_row * size; later < job->matrix + size * size;
             later += size) {
            vfloat first = load(later + column), second = load(later + column + LANES);
            UNROLL for (size_t i = 0; i < height; i++) {
                sums[i][0] = fused(splat(later[row + i]), first, sums[i][0]);
                sums[i][1] = fused(splat(later[row + i]), second, sums[i][1]);
            }
        }
        UNROLL for (size_t i = 0; i < 2 * height; i++) {
            float *at = job->matrix + (row + i / 2) * size + column + i % 2 * LANES;
            store(at, load(at) - sums[i / 2][i % 2]);
        }
    }
}

static void combine(float *row, const float *other, float gain, float scale, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        vfloat rest =
            fused(splat(-gain), load_up_to(other + i, count - i), load_up_to(row + i, count - i));
        store_up_to(row + i, rest * scale, count - i);
    }
}

void multiply_lanes(vfloat *sums, size_t count, const float *factor, size_t row_step,
                    size_t depth_step, const vfloat *columns, size_t depth) {
    size_t row = 0;
    for (; row + FACTOR_ROWS <= count; row += FACTOR_ROWS) {
        vfloat own[FACTOR_ROWS] = {0};
        const float *at = factor + row * row_step;
        for (size_t j = 0; j < depth; j++, at += depth_step)
            UNROLL for (size_t i = 0; i < FACTOR_ROWS; i++) {
                own[i] = fused(splat(at[i * row_step]), columns[j], own[i]);
            }
        UNROLL for (size_t i = 0; i < FACTOR_ROWS; i++) {
            sums[row + i] = own[i];
        }
    }
    for (; row < count; row++)
        sums[row] = dot_lanes(factor + row * row_step, depth_step, columns, depth);
}

/* Substitution, with the factor's transpose from the last column, then with the factor. */
static void solve(float *values, size_t rows, const float *factor, size_t size, float *scratch) {
    vfloat *x = (vfloat *)scratch, sums[BLOCK] = {0};
    load_lanes(x, values, rows, size, NULL);
    for (size_t block = divide_up(size, BLOCK); block-- > 0;) {
        size_t first = block * BLOCK, end = size_min(first + BLOCK, size);
        if (end < size)
            multiply_lanes(sums, BLOCK, factor + end * size + first, 1, size, x + end, size - end);
        for (size_t k = end; k-- > first;) {
            const float *pivot = factor + k * size + k;
            vfloat near =
                k + 1 < end ? dot_lanes(pivot + size, size, x + k + 1, end - k - 1) : splat(0);
            x[k] = (x[k] - sums[k - first] - near) / *pivot;
        }
    }
    for (size_t first = 0; first < size; first += BLOCK) {
        size_t count = size_min(BLOCK, size - first);
        multiply_lanes(sums, count, factor + first * size, size, 1, x, first);
        for (size_t i = 0, k = first; i < count; i++, k++)
            x[k] = (x[k] - sums[i] - dot_lanes(factor + k * size + first, 1, x + first, i)) /
                   factor[k * size + k];
    }
    store_lanes(values, x, rows, size, NULL);
}

const struct fitting_kernels AT_LEVEL(fitting_kernels) = {
    rearrange, profile_columns, eliminate, combine, solve, AT_LEVEL(search_rows)};
