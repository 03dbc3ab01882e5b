/* Rearranging, profiles, factorizations and their solutions. */
#include "algebra.h"

#include <math.h>
#include <string.h>

#include "backend/fitting.h"

uint32_t *random_order(struct trial *trial, size_t count) {
    uint32_t *order = host_alloc(trial, count, sizeof *order);
    for (size_t i = 0; i < count; i++) {
        size_t other = random_below(trial, i + 1);
        order[i] = order[other];
        order[other] = (uint32_t)i;
    }
    return order;
}

enum {
    ORDERS_ROWS = 1,
    ORDERS_COLUMNS = 2,
    GAINS = 4,
    SYMMETRIC = 8,
    SUBTRACTS = 16,
    STRIDED = 32,
    ALL_TRAITS = 64,
};

static double rearranged(const struct rearrangement *job, const float *from, size_t stride,
                         size_t i, size_t j) {
    size_t row = job->row_order ? job->row_order[i] : i;
    size_t column = job->column_order ? job->column_order[j] : j;
    double value =
        job->symmetric && column > row ? from[column * stride + row] : from[row * stride + column];
    return job->row_gains ? value * job->row_gains[i] * job->column_gains[j] : value;
}

static void check_rearrange(struct trial *trial, size_t rows, size_t columns, int traits) {
    rows = traits & SYMMETRIC ? columns : rows;
    begin_case(trial, "rearrange %zu by %zu with traits %d", rows, columns, traits);
    size_t from_stride = columns + (traits & STRIDED ? 5 : 0);
    size_t to_stride = columns + (traits & STRIDED ? 2 : 0);
    bool in_place = traits == GAINS;
    float *from = random_floats(trial, rows * from_stride, 1);
    float *start = in_place ? from : random_floats(trial, rows * to_stride, 1);
    struct rearrangement job = {
        .to = to_device(trial, start, rows * to_stride * 4),
        .rows = rows,
        .columns = columns,
        .to_stride = traits & STRIDED ? to_stride : 0,
        .from_stride = traits & STRIDED ? from_stride : 0,
        .row_order = traits & ORDERS_ROWS ? random_order(trial, rows) : NULL,
        .column_order = traits & ORDERS_COLUMNS ? random_order(trial, columns) : NULL,
        .row_gains = traits & GAINS ? random_floats(trial, rows, 2) : NULL,
        .column_gains = traits & GAINS ? random_floats(trial, columns, 2) : NULL,
        .symmetric = traits & SYMMETRIC,
        .subtract = traits & SUBTRACTS,
    };
    job.from = in_place ? job.to : to_device(trial, from, rows * from_stride * 4);
    must(RUN(trial->backend, rearrange, &job));
    float *actual = from_device(trial, job.to, rows * to_stride * 4);
    for (size_t at = 0; at < rows * to_stride; at++) {
        size_t i = at / to_stride, j = at % to_stride;
        double moved = j < columns ? rearranged(&job, from, from_stride, i, j) : 0;
        double expected = j >= columns || job.subtract ? start[at] - moved : moved;
        expect_near(trial, at, actual[at], expected, EPSILON * (2 * fabs(moved) + fabs(expected)));
    }
}

/* Each bit of `lists` brings one of the four, or the factors. */
static void check_profile(struct trial *trial, size_t rows, size_t columns, int lists) {
    begin_case(trial, "profile %zu by %zu with lists %d", rows, columns, lists);
    float *values = random_floats(trial, rows * columns, 3),
          *weights = random_floats(trial, rows, 1);
    float *start = random_floats(trial, columns + 1, 2), *along = random_floats(trial, rows, 1);
    float *squares = memcpy(host_alloc(trial, columns + 1, 4), start, (columns + 1) * 4);
    float *amax = memcpy(host_alloc(trial, columns + 1, 4), start, (columns + 1) * 4);
    float *factors = random_floats(trial, rows * columns, 2);
    struct profile job = {to_device(trial, values, rows * columns * 4),
                          rows,
                          columns,
                          lists & 1 ? along : NULL,
                          lists & 2 ? weights : NULL,
                          lists & 4 ? squares : NULL,
                          lists & 8 ? amax : NULL,
                          lists & 16 ? to_device(trial, factors, rows * columns * 4) : NULL};
    must(RUN(trial->backend, profile, &job));
    for (size_t i = 0; job.row_squares && i < rows; i++) {
        double sum = 0;
        for (size_t j = 0; j < columns; j++)
            sum += pow(values[i * columns + j], 2);
        expect_near(trial, i, along[i], sum, 8 * EPSILON * sum);
    }
    for (size_t j = 0; j <= columns; j++) {
        double sum = start[j], magnitude = fabs(sum), largest = start[j];
        for (size_t i = 0; j < columns && i < rows; i++) {
            double value =
                (float)(values[i * columns + j] * (job.factors ? factors[i * columns + j] : 1));
            double term = value * value * (job.row_weights ? weights[i] : 1);
            sum += term;
            magnitude += fabs(term);
            largest = fmax(largest, fabs(value));
        }
        expect_near(trial, j, squares[j], job.column_squares ? sum : start[j],
                    (4 + sqrt((double)rows)) * EPSILON * magnitude);
        expect_near(trial, j, amax[j], job.column_amax ? largest : start[j], 0);
    }
}

static float *gram(struct trial *trial, size_t size, size_t rank) {
    float *loads = random_floats(trial, size * rank, 1);
    float *matrix = host_alloc(trial, size * size, sizeof *matrix);
    for (size_t i = 0; i < size; i++)
        for (size_t j = 0; j <= i; j++) {
            double sum = 0;
            for (size_t k = 0; k < rank; k++)
                sum += (double)loads[i * rank + k] * loads[j * rank + k];
            matrix[i * size + j] = matrix[j * size + i] = ldexpf((float)sum, (int)(i % 3 + j % 3));
        }
    return matrix;
}

float *random_hessian(struct trial *trial, size_t size) {
    float *matrix = gram(trial, size, 8);
    for (size_t i = 0; i < size; i++)
        matrix[i * size + i] = 1.25F * matrix[i * size + i] + 0.125F;
    return matrix;
}

float *lower_to_device(struct trial *trial, const float *matrix, size_t size) {
    float *lower = host_alloc(trial, size * size, sizeof *lower);
    for (size_t i = 0; i < size * size; i++)
        lower[i] = i % size > i / size ? NAN : matrix[i];
    return to_device(trial, lower, size * size * 4);
}

/* NULL if the matrix is not definite. */
static float *factorize(struct trial *trial, const float *matrix, size_t size, const float *ridge,
                        size_t stage) {
    bool definite = size % 2;
    struct factorization job = {lower_to_device(trial, matrix, size), size,
                                ridge ? ridge : host_alloc(trial, size, 4), stage, &definite};
    must(RUN(trial->backend, factorize, &job));
    return definite ? job.matrix : NULL;
}

float *device_factor(struct trial *trial, const float *matrix, size_t size) {
    float *factor = factorize(trial, matrix, size, NULL, 0);
    must(factor ? PARE_OK : fail(PARE_BAD_OPTION, "%s: the matrix is not definite", trial->name));
    return factor;
}

/* Cholesky's method is backward stable, so the residual is small whatever the condition. */
static void check_factorize(struct trial *trial, size_t size) {
    begin_case(trial, "factorize %zu columns of low rank, with a ridge", size);
    float *matrix = gram(trial, size, 5), *ridge = random_floats(trial, size, 0.01F);
    for (size_t i = 0; i < size; i++)
        ridge[i] += 0.02F;
    float *factor = factorize(trial, matrix, size, ridge, 0);
    expect(trial, factor, "the matrix is definite");
    factor = factor ? from_device(trial, factor, size * size * 4) : NULL;
    for (size_t at = 0; factor && at < size * size; at++) {
        size_t i = at / size, j = at % size;
        double sum = 0, magnitude = 0;
        for (size_t k = i; j <= i && k < size; k++) {
            sum += (double)factor[k * size + i] * factor[k * size + j];
            magnitude += fabs((double)factor[k * size + i] * factor[k * size + j]);
        }
        if (j > i)
            expect_near(trial, at, factor[at], 0, 0);
        else
            expect_near(trial, at, sum, (double)matrix[at] + (i == j ? ridge[i] : 0),
                        (8 + sqrt((double)size)) * EPSILON * magnitude);
    }
}

/* A run's square, times what is left of it, gives the plain factor back. */
static void check_stages(struct trial *trial, size_t size, size_t stage) {
    begin_case(trial, "factorize %zu columns in stages of %zu", size, stage);
    float *matrix = random_hessian(trial, size);
    float *factor = from_device(trial, device_factor(trial, matrix, size), size * size * 4);
    float *staged =
        from_device(trial, factorize(trial, matrix, size, NULL, stage), size * size * 4);
    for (size_t i = 0; i < size; i++)
        for (size_t j = 0, first = i / stage * stage; j < first; j++) {
            double sum = 0, magnitude = 0;
            for (size_t k = first; k <= i; k++) {
                sum += (double)factor[i * size + k] * staged[k * size + j];
                magnitude += fabs((double)factor[i * size + k] * staged[k * size + j]);
            }
            expect_near(trial, i * size + j, sum, factor[i * size + j],
                        (6 + sqrt((double)stage)) * EPSILON * magnitude);
        }
}

static void check_indefinite(struct trial *trial, size_t size) {
    begin_case(trial, "factorize %zu columns that are not definite", size);
    expect(trial, !factorize(trial, host_alloc(trial, size * size, 4), size, NULL, 0),
           "zeros are refused");
    expect(trial, size < 12 || !factorize(trial, gram(trial, size, 5), size, NULL, 4),
           "a low rank is refused");
    const float bad[] = {-1, NAN, INFINITY};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        float *matrix = random_hessian(trial, size);
        matrix[random_below(trial, size) * (size + 1)] = bad[i];
        expect(trial, !factorize(trial, matrix, size, NULL, 0), "a bad diagonal is refused");
        matrix = random_hessian(trial, size);
        matrix[(size - 1) * size] = 1e4F * bad[i];
        expect(trial, !factorize(trial, matrix, size, NULL, 0), "a bad corner is refused");
    }
}

/* Multiplies the solution by the factor and by its transpose again. */
static void check_solve(struct trial *trial, size_t rows, size_t size) {
    begin_case(trial, "solve %zu rows of %zu", rows, size);
    float *factor = device_factor(trial, random_hessian(trial, size), size);
    float *values = random_floats(trial, rows * size, 1);
    float *solved = to_device(trial, values, rows * size * 4);
    must(RUN(trial->backend, solve, solved, rows, factor, size));
    solved = from_device(trial, solved, rows * size * 4);
    factor = from_device(trial, factor, size * size * 4);
    for (size_t row = 0; row < rows; row++) {
        double *sums = host_alloc(trial, size, 8), *magnitudes = host_alloc(trial, size, 8);
        for (size_t k = 0; k < size; k++) {
            double term = 0, magnitude = 0;
            for (size_t j = 0; j <= k; j++) {
                term += (double)factor[k * size + j] * solved[row * size + j];
                magnitude += fabs((double)factor[k * size + j] * solved[row * size + j]);
            }
            for (size_t j = 0; j <= k; j++) {
                sums[j] += term * factor[k * size + j];
                magnitudes[j] += magnitude * fabsf(factor[k * size + j]);
            }
        }
        for (size_t j = 0; j < size; j++)
            expect_near(trial, row * size + j, sums[j], values[row * size + j],
                        8 * EPSILON * magnitudes[j]);
    }
}

void check_algebra(struct trial *trial) {
    for (int traits = 0; traits < ALL_TRAITS; traits++)
        check_rearrange(trial, 1 + (size_t)traits % 7, 1 + (size_t)traits * 5 % 37, traits);
    check_rearrange(trial, 131, 131, ALL_TRAITS - 1);
    for (int lists = 0; lists < 32; lists++)
        check_profile(trial, 1 + (size_t)lists, 1 + 19 * (size_t)lists, lists);
    check_profile(trial, 33, 531, 31);
    /* Around a block and a band; the last takes threads. */
    static const size_t sizes[] = {1, 2, 15, 16, 31, 32, 33, 64, 77, 300};
    for (size_t i = 0; i < COUNT_OF(sizes) - trial->quick; i++) {
        check_factorize(trial, sizes[i]);
        check_stages(trial, sizes[i], i % 2 ? 16 : 7);
        check_indefinite(trial, sizes[i]);
        check_solve(trial, i % 2 ? 17 : 3, sizes[i]);
    }
}
