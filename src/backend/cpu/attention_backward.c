/* The gradients of attention: deals heads to the threads. Each query head sums its own share of
 * the keys' and values' gradients, and the shares are then added in order. */
#include <omp.h>

#include "backend/cpu/cpu.h"
#include "base/size.h"

struct plan {
    const struct attention_gradients *gradients;
    const struct cpu_level *level;
    bool narrow;
    float *shared; /* the packed heads, then the sums for keys, then those for values */
};

static size_t packed_floats(const struct attention *a, const struct segment *segment) {
    return round_up(round_up(segment->keys, KEY_PADDING) * round_up(a->head_size, KEY_PADDING),
                    LINE);
}

static size_t shared_floats(const struct plan *plan, const struct segment *segment) {
    const struct attention *a = plan->gradients->attention;
    return 2 * (a->kv_heads * packed_floats(a, segment) +
                a->heads * head_sum_floats(a, segment, plan->level->panel_width));
}

static struct head_gradients head_job(const struct plan *plan, const struct segment *segment,
                                      size_t head) {
    const struct attention *a = plan->gradients->attention;
    size_t packed = packed_floats(a, segment);
    size_t sums = head_sum_floats(a, segment, plan->level->panel_width);
    float *keys = plan->shared + 2 * packed * (head / (a->heads / a->kv_heads));
    float *key_sums = plan->shared + 2 * packed * a->kv_heads + head * sums;
    return (struct head_gradients){
        .task = {a, segment, head},
        .gradients = plan->gradients,
        .packed = {keys, keys + packed, 0, plan->narrow},
        .key_sums = key_sums,
        .value_sums = key_sums + a->heads * sums,
    };
}

/* Every thread of the team calls this. */
static void differentiate_segment(const struct plan *plan, const struct segment *segment,
                                  float *scratch) {
    const struct attention_gradient_kernels *kernels = plan->level->attention_gradients;
    const struct attention *a = plan->gradients->attention;
    size_t group = a->heads / a->kv_heads;
#pragma omp for schedule(dynamic)
    for (size_t kv_head = 0; kv_head < a->kv_heads; kv_head++) {
        struct head_gradients job = head_job(plan, segment, kv_head * group);
        kernels->pack_head(&job.packed, &(struct head_task){a, segment, kv_head});
    }
#pragma omp for schedule(dynamic)
    for (size_t head = 0; head < a->heads; head++) {
        struct head_gradients job = head_job(plan, segment, head);
        kernels->differentiate_head(&job, scratch);
    }
#pragma omp for schedule(dynamic)
    for (size_t i = 0; i < 2 * a->kv_heads; i++) {
        struct head_gradients job = head_job(plan, segment, i / 2 * group);
        kernels->add_heads(&(struct head_task){a, segment, i / 2},
                           i % 2 ? plan->gradients->values : plan->gradients->keys,
                           i % 2 ? job.value_sums : job.key_sums);
    }
}

pare_status cpu_attend_backward(struct backend *backend,
                                const struct attention_gradients *gradients) {
    const struct attention *a = gradients->attention;
    struct plan plan = {gradients, cpu_of(backend)->level, backend->precision == PRECISION_BF16,
                        NULL};
    size_t width = plan.level->panel_width, shared = 0, work = 0;
    for (size_t i = 0; i < a->segment_count; i++) {
        shared = size_max(shared, shared_floats(&plan, &a->segments[i]));
        work += a->segments[i].keys * a->segments[i].keys * a->heads * a->head_size;
    }
    int threads = cpu_threads_for(backend, work);
    size_t padded_size = round_up(a->head_size, size_max(width, KEY_PADDING));
    size_t own = round_up((2 * (size_t)KEY_CHUNK + 5 * padded_size) * width, LINE);
    float *scratch = cpu_scratch(cpu_of(backend), (threads * own + shared) * sizeof *scratch);
    if (!scratch)
        return PARE_NO_MEMORY;
    plan.shared = scratch + threads * own;
#pragma omp parallel num_threads(threads)
    for (size_t i = 0; i < a->segment_count; i++)
        differentiate_segment(&plan, &a->segments[i], scratch + omp_get_thread_num() * own);
    return PARE_OK;
}
