/* Causal attention.
 *
 * With many queries, each gets a lane. Scores, softmax and outputs are then all sums down the
 * lanes, and nothing is reduced across them. Keys come a chunk at a time; what was summed so far
 * is rescaled when a chunk raises the largest score. A single query puts keys in the lanes. */
#include <float.h>

#include "backend/cpu/kernels/attention.h"

/* Turns `count` rows into the form that multiply_add takes. Paired, they become half as many. */
INLINE void narrow_rows(lanes *rows, size_t count, bool paired) {
    for (size_t i = 0; i < (paired ? count / 2 : count); i++)
        UNROLL for (size_t half = 0; half < 2; half++) {
#if NATIVE_BF16
            rows[i][half] = pair_bf16(rows[2 * i][half], rows[2 * i + 1][half]);
#else
            rows[i][half] = round_to_bf16(rows[i][half]);
#endif
        }
}

#if NATIVE_BF16
/* Keys are paired along the head, and values along the sequence: each as it is summed. */
static void pack_paired_head(const struct packed_head *packed, const struct head_task *task) {
    size_t count = round_up(task->segment->keys - packed->first, KEY_PADDING);
    size_t size = round_up(task->attention->head_size, KEY_PADDING);
    const float *keys = task->attention->keys, *values = task->attention->values;
    for (size_t key = 0; key < count; key++) {
        size_t at = packed->first + key;
        for (size_t i = 0; i < size; i += PANEL)
            store_up_to(
                packed->keys + (key * size + i) / 2,
                narrow_bf16(load_head(task, keys, at, i), load_head(task, keys, at, i + LANES)),
                (size - i) / 2);
        for (size_t i = 0; key % 2 == 0 && i < size; i += LANES)
            store_up_to(
                packed->values + key / 2 * size + i,
                pair_bf16(load_head(task, values, at, i), load_head(task, values, at + 1, i)),
                size - i);
    }
}
#endif

static void pack_head(const struct packed_head *packed, const struct head_task *task) {
#if NATIVE_BF16
    if (packed->narrow) {
        pack_paired_head(packed, task);
        return;
    }
#endif
    pack_wide_head(packed, task);
}

struct running_softmax {
    lanes top, total;
    lanes keep; /* what the latest chunk did to the weight of the earlier ones */
};

/* Replaces scores with weights. */
static void weigh_chunk(struct running_softmax *softmax, lanes *scores, size_t count, float slope) {
    lanes top = {softmax->top[0], softmax->top[1]}, total = {0};
    for (size_t key = 0; key < count; key++)
        UNROLL for (size_t half = 0; half < 2; half++) {
            top[half] = larger(top[half], scores[key][half]);
        }
    for (size_t key = 0; key < count; key++)
        UNROLL for (size_t half = 0; half < 2; half++) {
            scores[key][half] = power_of_two((scores[key][half] - top[half]) * slope);
            total[half] += scores[key][half];
        }
    UNROLL for (size_t half = 0; half < 2; half++) {
        softmax->keep[half] = power_of_two((softmax->top[half] - top[half]) * slope);
        softmax->total[half] = fused(softmax->total[half], softmax->keep[half], total[half]);
        softmax->top[half] = top[half];
    }
}

INLINE void attend_panel(const struct head_task *task, size_t first,
                         const struct packed_head *packed, float *scratch, bool paired) {
    const struct attention *a = task->attention;
    size_t size = round_up(a->head_size, KEY_PADDING), per_unit = paired ? 2 : 1;
    size_t count = size_min(PANEL, task->segment->queries - first);
    lanes *queries = (lanes *)scratch, *outputs = queries + size, *scores = outputs + size;
    gather_queries(queries, task, a->queries, first, count, size);
    if (packed->narrow)
        narrow_rows(queries, size, paired);
    memset(outputs, 0, size * sizeof *outputs);

    /* Positions count from the first packed key. Chunks lie alike for every panel of queries. */
    size_t position = query_position(task, first) - packed->first;
    size_t begin = window_start(a->window, position) / KEY_CHUNK * KEY_CHUNK;
    size_t end = round_up(position + count, KEY_PADDING);
    struct running_softmax softmax = {.top = {splat(-FLT_MAX), splat(-FLT_MAX)}};
    for (size_t key = begin; key < end; key += KEY_CHUNK) {
        size_t keys = size_min(KEY_CHUNK, end - key);
        for (size_t i = 0; i < keys; i += TILE)
            multiply_tile(scores + i, NULL, packed->keys + (key + i) * size / per_unit,
                          size / per_unit, 1, queries, size / per_unit, paired);
        hide_keys(scores, keys, (int32_t)position - (int32_t)key, a->window);
        weigh_chunk(&softmax, scores, keys, a->scale * LOG2_E);
        if (packed->narrow)
            narrow_rows(scores, keys, paired);
        for (size_t i = 0; i < size; i += TILE)
            multiply_tile(outputs + i, softmax.keep, packed->values + key / per_unit * size + i, 1,
                          size, scores, keys / per_unit, paired);
    }
    scatter_outputs(task, a->output, first, count, outputs, softmax.total);
    for (size_t i = 0; a->log_sums && i < count; i++)
        a->log_sums[query_head(task, first + i)] =
            fmaf(softmax.top[i / LANES][i % LANES], a->scale * LOG2_E,
                 log2f(softmax.total[i / LANES][i % LANES]));
}

static void attend_many(const struct head_task *task, size_t first,
                        const struct packed_head *packed, float *scratch) {
    if (NATIVE_BF16 && packed->narrow)
        attend_panel(task, first, packed, scratch, true);
    else
        attend_panel(task, first, packed, scratch, false);
}

/* Lanes from `count` on are hidden. */
INLINE vfloat score_keys(const float *query, const float *keys, size_t count, size_t stride,
                         size_t size) {
    vfloat dots[LANES] = {0};
    for (size_t i = 0; i < size; i += LANES) {
        vfloat part = load_up_to(query + i, size - i);
        UNROLL for (size_t lane = 0; lane < LANES; lane++) {
            const float *key = keys + size_min(lane, count - 1) * stride;
            dots[lane] = fused(part, load_up_to(key + i, size - i), dots[lane]);
        }
    }
    transpose(dots);
    UNROLL for (size_t lane = 1; lane < LANES; lane++) {
        dots[0] += dots[lane];
    }
    return choose(lane_numbers() < (int32_t)size_min(count, LANES), dots[0], splat(-INFINITY));
}

/* `vectors` vectors of a head's output, of which the last may be short. */
INLINE void mix_values(float *output, const float *values, size_t stride, const float *weights,
                       size_t count, float factor, size_t vectors, size_t last) {
    vfloat sums[4] = {0};
    for (size_t key = 0; key < count; key++)
        UNROLL for (size_t v = 0; v < vectors; v++) {
            sums[v] = fused(splat(weights[key]),
                            load_up_to(values + key * stride + v * LANES, last), sums[v]);
        }
    UNROLL for (size_t v = 0; v < vectors; v++) {
        store_up_to(output + v * LANES, sums[v] * factor, last);
    }
}

static void attend_one(const struct head_task *task, size_t query, float *weights) {
    const struct attention *a = task->attention;
    size_t size = a->head_size, stride = a->kv_heads * size;
    size_t kv_head = task->head / (a->heads / a->kv_heads);
    size_t begin = window_start(a->window, query_position(task, query));
    size_t count = query_position(task, query) + 1 - begin;
    const float *keys = a->keys + key_offset(task, kv_head, begin);
    const float *values = a->values + key_offset(task, kv_head, begin);

    vfloat tops = splat(-FLT_MAX), total = splat(0);
    bool cold = task->head % (a->heads / a->kv_heads) == 0;
    for (size_t key = 0; key < count; key += LANES) {
        if (cold) {
            fetch_rows(keys, key + PANEL, size_min(key + PANEL + LANES, count), stride, size);
            fetch_rows(values, key, size_min(key + LANES, count), stride, size);
        }
        vfloat scores = score_keys(a->queries + query_offset(task, query), keys + key * stride,
                                   count - key, stride, size);
        store(weights + key, scores);
        tops = larger(tops, scores);
    }
    float top = lane_max(tops);
    for (size_t key = 0; key < count; key += LANES) {
        vfloat weight = power_of_two((load(weights + key) - top) * (a->scale * LOG2_E));
        store(weights + key, weight);
        total += weight;
    }

    float *output = a->output + query_offset(task, query), factor = 1 / lane_sum(total);
    size_t i = 0;
    for (; i + 2 * PANEL <= size; i += 2 * PANEL)
        mix_values(output + i, values + i, stride, weights, count, factor, 4, LANES);
    for (; i < size; i += LANES)
        mix_values(output + i, values + i, stride, weights, count, factor, 1, size - i);
}

const struct attention_kernels AT_LEVEL(attention_kernels) = {pack_head, attend_many, attend_one,
                                                              AT_LEVEL(attend_as_tiled)};
