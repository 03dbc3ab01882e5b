/* Attention: deals heads and runs of queries to the threads. */
#include <omp.h>

#include "backend/cpu/cpu.h"
#include "base/size.h"

/* With fewer queries than this, most lanes of the tiled kernel would idle. */
#define MANY_QUERIES 4

/* Short segments are packed several at a time, so that the threads seldom wait for each other. */
#define GROUP_SEGMENTS 64

/* The backward pass must find the scores as the tiled kernel rounds them. */
static bool is_tiled(const struct attention *attention, const struct segment *segment) {
    return segment->queries >= MANY_QUERIES || attention->log_sums || segment->shared;
}

static size_t first_visible_key(const struct attention *attention, const struct segment *segment) {
    return window_start(attention->window, segment->keys - segment->queries) / KEY_CHUNK *
           KEY_CHUNK;
}

/* Of one head's packed keys, and of its values. */
static size_t packed_floats(const struct attention *attention, const struct segment *segment) {
    if (!is_tiled(attention, segment))
        return 0;
    return round_up(segment->keys - first_visible_key(attention, segment), KEY_PADDING) *
           round_up(attention->head_size, KEY_PADDING);
}

struct group {
    const struct attention *attention;
    const struct segment *segments;
    size_t count;
    size_t offsets[GROUP_SEGMENTS + 1]; /* of each segment's packed heads, in floats */
    size_t most_parts;                  /* tasks for one head of one segment */
    size_t thread_floats, work;
    float *packed;
    bool narrow;
};

static void measure(struct group *group, size_t panel_width) {
    const struct attention *attention = group->attention;
    size_t floats = (KEY_CHUNK + 2 * round_up(attention->head_size, KEY_PADDING)) * panel_width;
    if (attention->is_invariant)
        floats = size_max(floats, as_tiled_scratch_floats(attention, panel_width));
    for (size_t i = 0; i < group->count; i++) {
        const struct segment *segment = &group->segments[i];
        group->offsets[i + 1] =
            group->offsets[i] + 2 * attention->kv_heads * packed_floats(attention, segment);
        group->most_parts = size_max(group->most_parts, divide_up(segment->queries, panel_width));
        group->work += segment->queries * segment->keys * attention->heads * attention->head_size;
        if (!is_tiled(attention, segment))
            floats = size_max(floats, round_up(segment->keys, panel_width));
    }
    group->thread_floats = round_up(floats, LINE);
}

static struct packed_head packed_head(const struct group *group, size_t index, size_t kv_head) {
    const struct segment *segment = &group->segments[index];
    size_t floats = packed_floats(group->attention, segment);
    float *keys = group->packed + group->offsets[index] + 2 * kv_head * floats;
    return (struct packed_head){keys, keys + floats, first_visible_key(group->attention, segment),
                                group->narrow};
}

static void attend_part(const struct cpu_level *level, const struct group *group, size_t number,
                        float *scratch) {
    const struct attention *attention = group->attention;
    /* Late queries see the most keys. They go first, so that the threads end together. */
    size_t part = group->most_parts - 1 - number % group->most_parts;
    size_t head = number / group->most_parts % attention->heads;
    size_t index = number / group->most_parts / attention->heads;
    struct head_task task = {attention, &group->segments[index], head};
    size_t first = part * level->panel_width, queries = task.segment->queries;
    size_t sharing = attention->heads / attention->kv_heads;
    if (!is_tiled(attention, task.segment) && attention->is_invariant) {
        task.head /= sharing;
        for (size_t query = first;
             head % sharing == 0 && query < size_min(first + level->panel_width, queries); query++)
            level->attention->attend_as_tiled(&task, query, group->narrow, scratch);
    } else if (!is_tiled(attention, task.segment)) {
        for (size_t query = first; query < size_min(first + level->panel_width, queries); query++)
            level->attention->attend_one(&task, query, scratch);
    } else if (first < queries) {
        struct packed_head packed = packed_head(group, index, head / sharing);
        level->attention->attend_many(&task, first, &packed, scratch);
    }
}

static pare_status attend_group(struct cpu *cpu, struct group *group) {
    const struct attention *attention = group->attention;
    measure(group, cpu->level->panel_width);
    int threads = cpu_threads_for(&cpu->backend, group->work);
    size_t packed_total = group->offsets[group->count];
    float *scratch =
        cpu_scratch(cpu, (threads * group->thread_floats + packed_total) * sizeof *scratch);
    if (!scratch)
        return PARE_NO_MEMORY;
    group->packed = scratch + threads * group->thread_floats;
    size_t tasks = group->count * attention->heads * group->most_parts;

#pragma omp parallel num_threads(threads)
    {
        float *own = scratch + omp_get_thread_num() * group->thread_floats;
        if (packed_total) {
#pragma omp for schedule(dynamic)
            for (size_t i = 0; i < group->count * attention->kv_heads; i++) {
                size_t index = i / attention->kv_heads, kv_head = i % attention->kv_heads;
                struct head_task task = {attention, &group->segments[index], kv_head};
                struct packed_head packed = packed_head(group, index, kv_head);
                if (is_tiled(attention, task.segment))
                    cpu->level->attention->pack_head(&packed, &task);
            }
#pragma omp for schedule(dynamic) nowait
            for (size_t i = 0; i < tasks; i++)
                attend_part(cpu->level, group, i, own);
        } else {
            /* Neighbouring heads read the same keys, so they stay on one thread. */
#pragma omp for schedule(static) nowait
            for (size_t i = 0; i < tasks; i++)
                attend_part(cpu->level, group, i, own);
        }
    }
    return PARE_OK;
}

pare_status cpu_attend(struct backend *backend, const struct attention *attention) {
    for (size_t first = 0; first < attention->segment_count; first += GROUP_SEGMENTS) {
        struct group group = {
            .attention = attention,
            .segments = attention->segments + first,
            .count = size_min(GROUP_SEGMENTS, attention->segment_count - first),
            .narrow = backend->precision == PRECISION_BF16,
        };
        TRY(attend_group(cpu_of(backend), &group));
    }
    return PARE_OK;
}
