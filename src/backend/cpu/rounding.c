/* Rounding to a format, some rows at a time. */
#include <omp.h>

#include "backend/cpu/cpu.h"
#include "numeric/dense.h"

static const struct rounding_kernels *kernels_of(struct backend *backend,
                                                 const struct scaled_values *job) {
    return level_rounding(cpu_of(backend)->level, job->rounding.format);
}

static size_t run_rows(const struct scaled_values *job) {
    size_t tile = format_traits(job->rounding.format)->tile_rows;
    return tile ? tile : divide_up(CPU_RUN, size_max(job->columns, 1));
}

static struct scaled_values run_at(const struct scaled_values *job, size_t first) {
    return scaled_slice(job, first, size_min(run_rows(job), job->rows - first));
}

static int threads_for(const struct backend *backend, const struct scaled_values *job) {
    return cpu_threads_for(backend, job->rows * job->columns);
}

pare_status cpu_encode(struct backend *backend, uint8_t *codes, const struct scaled_values *job) {
    enum format format = job->rounding.format;
#pragma omp parallel for num_threads(threads_for(backend, job))
    for (size_t row = 0; row < job->rows; row += run_rows(job)) {
        struct scaled_values run = run_at(job, row);
        uint8_t *own = codes + format_code_bytes(format, row * job->columns);
        if (format_is_dense(format))
            weights_encode(own, &run);
        else
            kernels_of(backend, job)->encode(own, &run);
    }
    return PARE_OK;
}

static void round_dense(struct backend *backend, float *output, const float *values, size_t count,
                        enum format format) {
#pragma omp parallel for num_threads(cpu_threads_for(backend, count))
    for (size_t i = 0; i < count; i += CPU_RUN) {
        uint8_t codes[sizeof(float[CPU_RUN])];
        dense_encode(format, codes, values + i, size_min(CPU_RUN, count - i));
        dense_decode(format, output + i, codes, size_min(CPU_RUN, count - i));
    }
}

pare_status cpu_round_values(struct backend *backend, float *output, const float *values,
                             size_t rows, size_t columns, struct rounding rounding) {
    if (format_is_dense(rounding.format)) {
        round_dense(backend, output, values, rows * columns, rounding.format);
        return PARE_OK;
    }
    struct scaled_values job = {values, NULL, rows, columns, rounding};
    size_t own = round_up(run_rows(&job) * rounding_scale_bytes(rounding, columns) + 1, LINE);
    uint8_t *scratch = cpu_scratch(cpu_of(backend), (size_t)backend->threads * own);
    if (!scratch)
        return PARE_NO_MEMORY;
#pragma omp parallel for num_threads(threads_for(backend, &job))
    for (size_t row = 0; row < rows; row += run_rows(&job)) {
        struct scaled_values run = run_at(&job, row);
        run.block_scales = scratch + (size_t)omp_get_thread_num() * own;
        kernels_of(backend, &job)->round(output + row * columns, &run);
    }
    return PARE_OK;
}

pare_status cpu_encode_scaled(struct backend *backend, uint8_t *codes,
                              const struct scaled_values *job, const float *log_scales) {
    size_t groups = rounding_groups(job->rounding, job->columns);
#pragma omp parallel for num_threads(threads_for(backend, job))
    for (size_t row = 0; row < job->rows; row += run_rows(job)) {
        struct scaled_values run = run_at(job, row);
        kernels_of(backend, job)
            ->encode_scaled(codes + format_code_bytes(job->rounding.format, row * job->columns),
                            &run, log_scales ? log_scales + row * groups : NULL);
    }
    return PARE_OK;
}

pare_status cpu_scale_gradients(struct backend *backend, float *log_scale_gradients,
                                const struct scaled_values *job, const float *gradients) {
    size_t groups = rounding_groups(job->rounding, job->columns);
#pragma omp parallel for num_threads(threads_for(backend, job))
    for (size_t row = 0; row < job->rows; row += run_rows(job)) {
        struct scaled_values run = run_at(job, row);
        kernels_of(backend, job)
            ->scale_gradients(log_scale_gradients + row * groups, &run,
                              gradients + row * job->columns);
    }
    return PARE_OK;
}

pare_status cpu_cast(struct backend *backend, const struct cast *given) {
    struct cast job = *given;
    size_t rows = job.to.rows, count = rows * job.to.columns, band = job.to.scheme.tile_rows;
    if (band == FP8_WHOLE) {
        float amax = 0;
        TRY(RUN(backend, raise_amax, &amax, job.values, count));
        if (job.scale == 0 || !isfinite(amax))
            job.scale = fp8_scale(job.to.scheme, amax);
        *job.to.steps = 1 / job.scale;
        if (job.amax)
            *job.amax = fmaxf(*job.amax, amax);
        band = 1;
    }
#pragma omp parallel for num_threads(cpu_threads_for(backend, count))
    for (size_t row = 0; row < rows; row += band)
        cpu_of(backend)->level->cast(&job, row, size_min(band, rows - row));
    return PARE_OK;
}
