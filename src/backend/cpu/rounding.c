/* Rounding to a format, a run at a time. */
#include "backend/cpu/cpu.h"
#include "base/size.h"

static const struct format_kernels *kernels_of(struct backend *backend, struct rounding rounding) {
    return cpu_of(backend)->level->formats[rounding.format];
}

pare_status cpu_encode(struct backend *backend, uint8_t *codes, uint8_t *block_scales,
                       const float *values, size_t count, struct rounding rounding) {
    enum format format = rounding.format;
    format_encoder *encoder = kernels_of(backend, rounding)->encode;
    if (!encoder)
        encoder = format_traits(format)->encode;
#pragma omp parallel for num_threads(cpu_threads_for(backend, count))
    for (size_t i = 0; i < count; i += CPU_RUN)
        encoder(codes + format_code_bytes(format, i),
                block_scales ? block_scales + format_scale_bytes(format, i) : NULL, values + i,
                size_min(CPU_RUN, count - i), rounding.scale);
    return PARE_OK;
}

static void round_through_codes(float *output, const float *values, size_t count,
                                struct rounding rounding) {
    const struct format_traits *format = format_traits(rounding.format);
    uint8_t codes[sizeof(float[CPU_RUN])], block_scales[CPU_RUN];
    format->encode(codes, block_scales, values, count, rounding.scale);
    format->decode(output, codes, block_scales, count, rounding.scale);
}

pare_status cpu_round_values(struct backend *backend, float *output, const float *values,
                             size_t count, struct rounding rounding) {
    const struct format_kernels *kernels = kernels_of(backend, rounding);
#pragma omp parallel for num_threads(cpu_threads_for(backend, count))
    for (size_t i = 0; i < count; i += CPU_RUN) {
        if (kernels->round)
            kernels->round(output + i, values + i, size_min(CPU_RUN, count - i), rounding.scale);
        else
            round_through_codes(output + i, values + i, size_min(CPU_RUN, count - i), rounding);
    }
    return PARE_OK;
}

static struct scaled_values run_at(const struct scaled_values *all, size_t first) {
    return (struct scaled_values){
        all->values + first, all->block_scales + format_scale_bytes(all->rounding.format, first),
        size_min(CPU_RUN, all->count - first), all->rounding};
}

pare_status cpu_encode_scaled(struct backend *backend, uint8_t *codes,
                              const struct scaled_values *values, const float *log_scales) {
    enum format format = values->rounding.format;
#pragma omp parallel for num_threads(cpu_threads_for(backend, values->count))
    for (size_t i = 0; i < values->count; i += CPU_RUN)
        kernels_of(backend, values->rounding)
            ->encode_scaled(codes + format_code_bytes(format, i), run_at(values, i),
                            log_scales ? log_scales + format_scale_bytes(format, i) : NULL);
    return PARE_OK;
}

pare_status cpu_scale_gradients(struct backend *backend, float *log_scale_gradients,
                                const struct scaled_values *values, const float *gradients) {
#pragma omp parallel for num_threads(cpu_threads_for(backend, values->count))
    for (size_t i = 0; i < values->count; i += CPU_RUN)
        kernels_of(backend, values->rounding)
            ->scale_gradients(log_scale_gradients + format_scale_bytes(values->rounding.format, i),
                              run_at(values, i), gradients + i);
    return PARE_OK;
}
