/* The operations of training that treat each row or run alike. */
#include <omp.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "base/size.h"

/* Rows whose gain gradients are summed together. Fixed, so that threads do not change the order. */
#define NORM_ROWS ((size_t)16)

/* Columns that a thread adds up at a time. */
#define STRIP ((size_t)256)

pare_status cpu_add_rows(struct backend *backend, float *to, const uint32_t *to_rows,
                         const float *from, size_t count, size_t width) {
    const struct gradient_kernels *kernels = cpu_of(backend)->level->gradients;
#pragma omp parallel for num_threads(cpu_threads_for(backend, count *width))
    for (size_t column = 0; column < width; column += STRIP)
        for (size_t i = 0; i < count; i++)
            kernels->add(to + (to_rows ? to_rows[i] : 0) * width + column,
                         from + i * width + column, size_min(STRIP, width - column));
    return PARE_OK;
}

pare_status cpu_rms_norm_backward(struct backend *backend, const struct norm_gradients *job) {
    size_t groups = divide_up(job->rows, NORM_ROWS);
    float *sums = NULL;
    if (job->gain_gradient &&
        !(sums = cpu_scratch(cpu_of(backend), groups * job->width * sizeof *sums)))
        return PARE_NO_MEMORY;
#pragma omp parallel for num_threads(cpu_threads_for(backend, job->rows * job->width))
    for (size_t group = 0; group < groups; group++) {
        float *own = sums ? memset(sums + group * job->width, 0, job->width * sizeof *own) : NULL;
        for (size_t row = group * NORM_ROWS; row < size_min((group + 1) * NORM_ROWS, job->rows);
             row++)
            cpu_of(backend)->level->gradients->rms_norm(job, row, own);
    }
    return sums ? cpu_add_rows(backend, job->gain_gradient, NULL, sums, groups, job->width)
                : PARE_OK;
}

pare_status cpu_swiglu_backward(struct backend *backend, float *gate, float *up,
                                const float *output_gradient, size_t count) {
    const struct gradient_kernels *kernels = cpu_of(backend)->level->gradients;
#pragma omp parallel for num_threads(cpu_threads_for(backend, count))
    for (size_t i = 0; i < count; i += CPU_RUN)
        kernels->swiglu(gate + i, up + i, output_gradient + i, size_min(CPU_RUN, count - i));
    return PARE_OK;
}

pare_status cpu_loss(struct backend *backend, const struct loss *job) {
    int threads = cpu_threads_for(backend, job->rows * job->vocabulary);
    size_t own = round_up(job->sparse ? job->sparse->width : 1, LINE);
    float *scratch = cpu_scratch(cpu_of(backend), threads * own * sizeof *scratch);
    if (!scratch)
        return PARE_NO_MEMORY;
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (size_t row = 0; row < job->rows; row++)
        cpu_of(backend)->level->loss(job, row, scratch + omp_get_thread_num() * own);
    return PARE_OK;
}

pare_status cpu_sum_squares(struct backend *backend, double *host, const float *values,
                            size_t count) {
    const size_t run = 16 * CPU_RUN, runs = divide_up(count, run);
    double *sums = cpu_scratch(cpu_of(backend), (runs + 1) * sizeof *sums);
    if (!sums)
        return PARE_NO_MEMORY;
#pragma omp parallel for num_threads(cpu_threads_for(backend, count))
    for (size_t i = 0; i < runs; i++)
        sums[i] = cpu_of(backend)->level->gradients->sum_squares(values + i * run,
                                                                 size_min(run, count - i * run));
    for (size_t i = 0; i < runs; i++)
        *host += sums[i];
    return PARE_OK;
}

pare_status cpu_adamw(struct backend *backend, const struct adamw *job) {
#pragma omp parallel for num_threads(cpu_threads_for(backend, job->count))
    for (size_t block = 0; block < job->count / MOMENT_BLOCK; block++)
        cpu_of(backend)->level->adamw(job, block);
    return PARE_OK;
}
