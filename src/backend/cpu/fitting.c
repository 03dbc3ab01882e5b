/* The operations that fit weights to calibration data. */
#include <math.h>
#include <omp.h>
#include <string.h>

#include "backend/cpu/cpu.h"

/* Columns that a thread profiles at a time. */
#define STRIP ((size_t)64)

/* Rows of a factorization that are finished one by one, once all later rows are out of them. */
#define BAND ((size_t)32)

static const struct fitting_kernels *kernels_of(struct backend *backend) {
    return cpu_of(backend)->level->fitting;
}

pare_status cpu_rearrange(struct backend *backend, const struct rearrangement *given) {
    struct rearrangement job = *given;
    job.to_stride = job.to_stride ? job.to_stride : job.columns;
    job.from_stride = job.from_stride ? job.from_stride : job.columns;
#pragma omp parallel for num_threads(cpu_threads_for(backend, job.rows *job.columns))
    for (size_t row = 0; row < job.rows; row++)
        kernels_of(backend)->rearrange(&job, row);
    return PARE_OK;
}

pare_status cpu_profile(struct backend *backend, const struct profile *job) {
    const struct gradient_kernels *sums = cpu_of(backend)->level->gradients;
    size_t rows = job->row_squares ? job->rows : 0;
    size_t columns = job->column_squares || job->column_amax ? job->columns : 0;
#pragma omp parallel num_threads(cpu_threads_for(backend, job->rows * job->columns))
    {
#pragma omp for nowait
        for (size_t row = 0; row < rows; row++)
            job->row_squares[row] =
                (float)sums->sum_squares(job->values + row * job->columns, job->columns);
#pragma omp for schedule(dynamic)
        for (size_t first = 0; first < columns; first += STRIP)
            kernels_of(backend)->profile_columns(job, first, size_min(STRIP, columns - first));
    }
    return PARE_OK;
}

/* `floors` are the least pivots of the band's rows. */
static bool finish_band(const struct fitting_kernels *kernels, const struct factorization *job,
                        size_t first, size_t end, const float *floors) {
    for (size_t k = end; k-- > first;) {
        float *row = job->matrix + k * job->size;
        if (!(row[k] > floors[k - first] && isfinite(row[k])))
            return false;
        kernels->combine(row, row, 0, 1 / sqrtf(row[k]), k + 1);
        memset(row + k + 1, 0, (job->size - k - 1) * sizeof *row);
        for (size_t i = first; i < k; i++)
            kernels->combine(job->matrix + i * job->size, row, row[i], 1, i + 1);
    }
    return true;
}

static void divide_stage(const struct fitting_kernels *kernels, const struct factorization *job,
                         size_t first) {
    for (size_t k = first; k < size_min(first + job->stage, job->size); k++) {
        float *row = job->matrix + k * job->size;
        for (size_t i = first; i < k; i++)
            kernels->combine(row, job->matrix + i * job->size, row[i], 1, first);
        kernels->combine(row, row, 0, 1 / row[k], first);
    }
}

/* Cholesky's method, from the last row to the first. */
pare_status cpu_factorize(struct backend *backend, const struct factorization *job) {
    const struct fitting_kernels *kernels = kernels_of(backend);
    const size_t size = job->size, width = cpu_of(backend)->level->panel_width;
    *job->definite = true;
    for (size_t band = divide_up(size, BAND); *job->definite && band-- > 0;) {
        size_t first = band * BAND, end = size_min(first + BAND, size);
        float floors[BAND];
        for (size_t k = first; k < end; k++) {
            job->matrix[k * size + k] += job->ridge[k];
            floors[k - first] = LEAST_PIVOT_SHARE * fabsf(job->matrix[k * size + k]);
        }
#pragma omp parallel for num_threads(cpu_threads_for(backend, end *(size - end)))
        for (size_t column = 0; column < (end < size ? end : 0); column += width)
            kernels->eliminate(job, first, end, column);
        *job->definite = finish_band(kernels, job, first, end, floors);
    }
    if (!*job->definite || !job->stage)
        return PARE_OK;
#pragma omp parallel for num_threads(cpu_threads_for(backend, size *size)) schedule(dynamic)
    for (size_t first = job->stage; first < size; first += job->stage)
        divide_stage(kernels, job, first);
    return PARE_OK;
}

pare_status cpu_solve(struct backend *backend, float *values, size_t rows, const float *factor,
                      size_t size) {
    size_t lanes = cpu_of(backend)->level->panel_width / 2, own = round_up(lanes * size, LINE);
    float *scratch = cpu_scratch(cpu_of(backend), (size_t)backend->threads * own * sizeof(float));
    if (!scratch)
        return PARE_NO_MEMORY;
#pragma omp parallel for num_threads(cpu_threads_for(backend, rows *size *size)) schedule(dynamic)
    for (size_t row = 0; row < rows; row += lanes)
        kernels_of(backend)->solve(values + row * size, size_min(lanes, rows - row), factor, size,
                                   scratch + (size_t)omp_get_thread_num() * own);
    return PARE_OK;
}

pare_status cpu_search(struct backend *backend, const struct search *job) {
    size_t lanes = cpu_of(backend)->level->panel_width / 2;
    size_t own = round_up(SEARCH_SCRATCH * lanes * job->columns, LINE);
    float *scratch = cpu_scratch(cpu_of(backend), (size_t)backend->threads * own * sizeof(float));
    if (!scratch)
        return PARE_NO_MEMORY;
#pragma omp parallel for num_threads(cpu_threads_for(backend, 16 * job->rows * job->columns))      \
    schedule(dynamic)
    for (size_t row = 0; row < job->rows; row += lanes)
        kernels_of(backend)->search(job, row, scratch + (size_t)omp_get_thread_num() * own);
    return PARE_OK;
}
