/* Convolutions and scans, divided among threads. */
#include <omp.h>
#include <string.h>

#include "backend/cpu/cpu.h"

static const struct recurrence_kernels *kernels_of(struct backend *backend) {
    return cpu_of(backend)->level->recurrence;
}

pare_status cpu_convolve(struct backend *backend, const struct convolution *job) {
#pragma omp parallel for num_threads(                                                              \
    cpu_threads_for(backend, job->rows * job->channels * job->taps))
    for (size_t first = 0; first < job->channels; first += CHANNEL_STRIP)
        kernels_of(backend)->convolve(job, first);
    return PARE_OK;
}

pare_status cpu_convolve_backward(struct backend *backend,
                                  const struct convolution_gradients *gradients) {
    const struct convolution *job = gradients->convolution;
#pragma omp parallel for num_threads(                                                              \
    cpu_threads_for(backend, job->rows * job->channels * job->taps))
    for (size_t first = 0; first < job->channels; first += CHANNEL_STRIP)
        kernels_of(backend)->convolve_backward(gradients, first);
    return PARE_OK;
}

static int scan_threads(const struct backend *backend, const struct scan *job) {
    return cpu_threads_for(backend, job->rows * job->heads * job->key_size * job->value_size);
}

pare_status cpu_scan(struct backend *backend, const struct scan *job) {
    int threads = scan_threads(backend, job);
    size_t own = scan_scratch_floats(job, 0);
    float *scratch = cpu_scratch(cpu_of(backend), threads * own * sizeof *scratch);
    if (!scratch)
        return PARE_NO_MEMORY;
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (size_t task = 0; task < job->sequences.count * job->heads; task++)
        kernels_of(backend)->scan(&(struct scan_task){job,
                                                      &job->sequences.segments[task / job->heads],
                                                      task % job->heads},
                                  scratch + omp_get_thread_num() * own);
    return PARE_OK;
}

static void add_head_sums(const struct scan_gradients *gradients, const struct head_sums *sums) {
    const struct scan *job = gradients->scan;
    for (size_t i = 0; i < job->sequences.count * job->heads; i++) {
        if (gradients->step_bias)
            gradients->step_bias[i % job->heads] += sums[i].step_bias;
        if (gradients->log_rates)
            gradients->log_rates[i % job->heads] += sums[i].log_rate;
        if (gradients->skips)
            gradients->skips[i % job->heads] += sums[i].skip;
    }
}

/* The heads of a group add to the same gradients, so one thread takes them in order. */
pare_status cpu_scan_backward(struct backend *backend, const struct scan_gradients *gradients) {
    const struct scan *job = gradients->scan;
    int threads = scan_threads(backend, job);
    size_t longest = 0, run = job->heads / job->groups;
    for (size_t i = 0; i < job->sequences.count; i++)
        longest = size_max(longest, job->sequences.segments[i].queries);
    size_t own = scan_scratch_floats(job, longest);
    float *scratch = cpu_scratch(cpu_of(backend),
                                 threads * own * sizeof *scratch +
                                     job->sequences.count * job->heads * sizeof(struct head_sums));
    if (!scratch)
        return PARE_NO_MEMORY;
    struct head_sums *sums = (struct head_sums *)(scratch + threads * own);
    memset(gradients->queries, 0, job->rows * job->groups * job->key_size * sizeof(float));
    memset(gradients->keys, 0, job->rows * job->groups * job->key_size * sizeof(float));
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (size_t task = 0; task < job->sequences.count * job->groups; task++)
        for (size_t i = task * run; i < (task + 1) * run; i++)
            sums[i] = kernels_of(backend)->scan_backward(
                &(struct scan_task){job, &job->sequences.segments[i / job->heads], i % job->heads},
                gradients, scratch + omp_get_thread_num() * own);
    add_head_sums(gradients, sums);
    return PARE_OK;
}
