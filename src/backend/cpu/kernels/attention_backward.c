/* The gradients of attention, from the scores computed again a chunk at a time.
 *
 * As in the forward pass each query has a lane, which suits the scores and the queries' gradient.
 * The keys' and values' gradients are sums over the queries, so there the head lies in the lanes.
 * Under BF16 precision, queries, keys and values are rounded as they were then, but all products
 * are F32. */
#include "backend/cpu/kernels/attention.h"

/* A panel of queries, or of their outputs' gradients, both ways round. */
struct both_ways {
    lanes *by_query; /* [padded head size] */
    lanes *by_index; /* [panels of the head, PANEL queries] */
};

static struct both_ways gather(lanes **scratch, const struct head_task *task, const float *tensor,
                               size_t first, size_t count, bool narrow) {
    size_t size = task->attention->head_size, wide = round_up(size, PANEL);
    struct both_ways result = {*scratch, *scratch + wide};
    *scratch += 2 * wide;
    gather_queries(result.by_query, task, tensor, first, count, wide);
    for (size_t query = 0; query < PANEL; query++)
        for (size_t i = 0; i < wide; i += LANES)
            result.by_index[i / PANEL * PANEL + query][i % PANEL / LANES] =
                query < count && i < size
                    ? load_up_to(tensor + query_offset(task, first + query) + i, size - i)
                    : splat(0);
    for (size_t i = 0; narrow && i < 2 * wide; i++)
        UNROLL for (size_t half = 0; half < 2; half++) {
            result.by_query[i][half] = round_to_bf16(result.by_query[i][half]);
        }
    return result;
}

struct softmax_state {
    lanes log_sum; /* infinite in a lane without a query, which so gets no weight */
    lanes offset;  /* the output times its gradient */
};

static struct softmax_state recall_softmax(const struct head_task *task, const float *gradient,
                                           size_t first, size_t count) {
    const struct attention *a = task->attention;
    struct softmax_state state = {.log_sum = {splat(INFINITY), splat(INFINITY)}};
    for (size_t query = 0; query < count; query++) {
        size_t at = query_offset(task, first + query);
        vfloat dot = splat(0);
        for (size_t i = 0; i < a->head_size; i += LANES)
            dot = fused(load_up_to(a->output + at + i, a->head_size - i),
                        load_up_to(gradient + at + i, a->head_size - i), dot);
        state.log_sum[query / LANES][query % LANES] = a->log_sums[query_head(task, first + query)];
        state.offset[query / LANES][query % LANES] = lane_sum(dot);
    }
    return state;
}

/* Scores become weights, and the weights' gradients those of the scores. */
static void differentiate_softmax(lanes *scores, lanes *gradients, size_t count,
                                  struct softmax_state state, float scale) {
    for (size_t key = 0; key < count; key++)
        UNROLL for (size_t half = 0; half < 2; half++) {
            vfloat weight =
                power_of_two(fused(scores[key][half], splat(scale * LOG2_E), -state.log_sum[half]));
            /* Products with weights this small would be subnormal, and slow. */
            weight = choose(weight < 0x1p-40F, splat(0), weight);
            scores[key][half] = weight;
            gradients[key][half] = weight * scale * (gradients[key][half] - state.offset[half]);
        }
}

/* sums[panel of the head][key] += weights[key][query] * rows[panel][query] */
static void add_over_queries(lanes *sums, size_t padded_keys, lanes *weights, size_t keys,
                             lanes *rows, size_t size) {
    const lanes one = {splat(1), splat(1)};
    for (size_t panel = 0; panel < divide_up(size, PANEL); panel++)
        for (size_t i = 0; i < keys; i += TILE)
            multiply_tile(sums + panel * padded_keys + i, one, (const float *)(weights + i), PANEL,
                          1, rows + panel * PANEL, PANEL, false);
}

static void differentiate_panel(const struct head_gradients *job, size_t first, lanes *scratch) {
    const struct head_task *task = &job->task;
    const struct attention *a = task->attention;
    const struct packed_head *packed = &job->packed;
    const lanes one = {splat(1), splat(1)};
    size_t size = round_up(a->head_size, KEY_PADDING);
    size_t count = size_min(PANEL, task->segment->queries - first);
    size_t padded_keys = round_up(task->segment->keys, KEY_PADDING);
    struct both_ways queries = gather(&scratch, task, a->queries, first, count, packed->narrow);
    struct both_ways outputs = gather(&scratch, task, job->gradients->output, first, count, false);
    struct softmax_state state = recall_softmax(task, job->gradients->output, first, count);
    lanes *weights = scratch, *scores = weights + KEY_CHUNK, *result = scores + KEY_CHUNK;
    memset(result, 0, size * sizeof *result);

    size_t position = query_position(task, first);
    size_t begin = window_start(a->window, position) / KEY_PADDING * KEY_PADDING;
    size_t end = round_up(position + count, KEY_PADDING);
    for (size_t key = begin; key < end; key += KEY_CHUNK) {
        size_t keys = size_min(KEY_CHUNK, end - key);
        for (size_t i = 0; i < keys; i += TILE)
            multiply_tile(weights + i, NULL, packed->keys + (key + i) * size, size, 1,
                          queries.by_query, size, false);
        for (size_t i = 0; i < keys; i += TILE)
            multiply_tile(scores + i, NULL, packed->values + (key + i) * size, size, 1,
                          outputs.by_query, size, false);
        hide_keys(weights, keys, (int32_t)position - (int32_t)key, a->window);
        differentiate_softmax(weights, scores, keys, state, a->scale);
        for (size_t i = 0; i < size; i += TILE)
            multiply_tile(result + i, one, packed->keys + key * size + i, 1, size, scores, keys,
                          false);
        add_over_queries((lanes *)job->key_sums + key, padded_keys, scores, keys, queries.by_index,
                         size);
        add_over_queries((lanes *)job->value_sums + key, padded_keys, weights, keys,
                         outputs.by_index, size);
    }
    scatter_outputs(task, job->gradients->queries, first, count, result, one);
}

static void differentiate_head(const struct head_gradients *job, float *scratch) {
    size_t floats = head_sum_floats(job->task.attention, job->task.segment, PANEL);
    memset(job->key_sums, 0, floats * sizeof(float));
    memset(job->value_sums, 0, floats * sizeof(float));
    for (size_t first = 0; first < job->task.segment->queries; first += PANEL)
        differentiate_panel(job, first, (lanes *)scratch);
}

static void add_heads(const struct head_task *task, float *tensor, const float *sums) {
    const struct attention *a = task->attention;
    size_t keys = task->segment->keys, floats = head_sum_floats(a, task->segment, PANEL);
    for (size_t key = 0; key < keys; key++)
        for (size_t i = 0; i < a->head_size; i += LANES) {
            size_t at = (i / PANEL * round_up(keys, KEY_PADDING) + key) * PANEL + i % PANEL;
            float *gradient = tensor + key_offset(task, task->head, key) + i;
            /* A shared key's own segment came earlier. */
            vfloat sum =
                key < task->segment->shared ? load_up_to(gradient, a->head_size - i) : splat(0);
            for (size_t head = 0; head < a->heads / a->kv_heads; head++)
                sum += load(sums + head * floats + at);
            store_up_to(gradient, sum, a->head_size - i);
        }
}

const struct attention_gradient_kernels AT_LEVEL(attention_gradient_kernels) = {
    pack_wide_head, differentiate_head, add_heads};
