/* What the forward and the backward kernels of attention share. */
#ifndef PARE_BACKEND_CPU_ATTENTION_H
#define PARE_BACKEND_CPU_ATTENTION_H

#include "backend/cpu/kernels/kernels.h"

#define TILE ATTENTION_TILE_ROWS

_Static_assert(KEY_PADDING % TILE == 0 && KEY_CHUNK % KEY_PADDING == 0, "tiles are whole");

/* Two vectors: one value for each query. */
typedef vfloat lanes[2];

static inline size_t key_offset(const struct head_task *task, size_t kv_head, size_t position) {
    const struct attention *a = task->attention;
    const struct segment *s = task->segment;
    size_t row =
        position < s->shared ? s->first_shared + position : s->first_key + position - s->shared;
    return (row * a->kv_heads + kv_head) * a->head_size;
}

static inline size_t query_position(const struct head_task *task, size_t query) {
    return task->segment->keys - task->segment->queries + query;
}

/* Among the heads of all queries. */
static inline size_t query_head(const struct head_task *task, size_t query) {
    return (task->segment->first_query + query) * task->attention->heads + task->head;
}

static inline size_t query_offset(const struct head_task *task, size_t query) {
    return query_head(task, query) * task->attention->head_size;
}

/* Zero past the last key and past the head's size. */
INLINE vfloat load_head(const struct head_task *task, const float *tensor, size_t position,
                        size_t index) {
    size_t size = task->attention->head_size;
    if (position >= task->segment->keys || index >= size)
        return splat(0);
    return load_up_to(tensor + key_offset(task, task->head, position) + index, size - index);
}

/* A head's rows lie too far apart for the processor to see them coming. */
INLINE void fetch_rows(const float *rows, size_t first, size_t end, size_t stride, size_t size) {
    for (size_t row = first; row < end; row++)
        for (size_t i = 0; i < size; i += LINE / sizeof *rows)
            __builtin_prefetch(rows + row * stride + i, 0, 2);
}

/* In F32, though rounded if packed->narrow. */
static inline void pack_wide_head(const struct packed_head *packed, const struct head_task *task) {
    size_t count = round_up(task->segment->keys - packed->first, KEY_PADDING);
    size_t size = round_up(task->attention->head_size, KEY_PADDING);
    for (size_t key = 0; key < count; key++)
        for (size_t i = 0; i < size; i += LANES) {
            vfloat k = load_head(task, task->attention->keys, packed->first + key, i);
            vfloat v = load_head(task, task->attention->values, packed->first + key, i);
            store_up_to(packed->keys + key * size + i, packed->narrow ? round_to_bf16(k) : k,
                        size - i);
            store_up_to(packed->values + key * size + i, packed->narrow ? round_to_bf16(v) : v,
                        size - i);
        }
}

/* out[i] = out[i] * keep + the sum over j of scalars[i * row_step + j * step] * vectors[j], for
 * TILE rows. Without `keep`, out is only written. */
INLINE void multiply_tile(lanes *out, const vfloat *keep, const float *scalars, size_t row_step,
                          size_t step, lanes *vectors, size_t depth, bool paired) {
    lanes sums[TILE];
    UNROLL for (size_t i = 0; i < TILE; i++) {
        sums[i][0] = keep ? out[i][0] * keep[0] : splat(0);
        sums[i][1] = keep ? out[i][1] * keep[1] : splat(0);
    }
    ROLLED for (size_t j = 0; j < depth; j++, scalars += step) {
        UNROLL for (size_t i = 0; i < TILE; i++) {
            vfloat scalar = load_splat(scalars + i * row_step);
            sums[i][0] = multiply_add(paired, vectors[j][0], scalar, sums[i][0]);
            sums[i][1] = multiply_add(paired, vectors[j][1], scalar, sums[i][1]);
        }
    }
    UNROLL for (size_t i = 0; i < TILE; i++) {
        out[i][0] = sums[i][0];
        out[i][1] = sums[i][1];
    }
}

/* `distance` is how far the first query lies after the first key. */
static inline void hide_keys(lanes *scores, size_t count, int32_t distance, size_t window) {
    int32_t limit = window ? (int32_t)window : INT32_MAX;
    for (int32_t key = 0; key < (int32_t)count; key++) {
        if (distance - key >= 0 && distance - key + (int32_t)PANEL <= limit)
            continue;
        UNROLL for (int32_t half = 0; half < 2; half++) {
            vint ages = lane_numbers() + (distance - key + half * LANES);
            scores[key][half] =
                choose((ages >= 0) & (ages < limit), scores[key][half], splat(-INFINITY));
        }
    }
}

/* Gives each query a lane. `tensor` has the shape of the queries. */
static inline void gather_queries(lanes *queries, const struct head_task *task, const float *tensor,
                                  size_t first, size_t count, size_t padded_size) {
    size_t size = task->attention->head_size;
    for (size_t half = 0; half < 2; half++)
        for (size_t i = 0; i < padded_size; i += LANES) {
            vfloat square[LANES];
            UNROLL for (size_t lane = 0; lane < LANES; lane++) {
                size_t query = half * LANES + lane;
                square[lane] = splat(0);
                if (query < count && i < size)
                    square[lane] =
                        load_up_to(tensor + query_offset(task, first + query) + i, size - i);
            }
            transpose(square);
            for (size_t j = 0; j < size_min(LANES, padded_size - i); j++)
                queries[i + j][half] = square[j];
        }
}

/* The way back, which divides by `total`. */
static inline void scatter_outputs(const struct head_task *task, float *tensor, size_t first,
                                   size_t count, lanes *outputs, const vfloat total[2]) {
    size_t size = task->attention->head_size;
    for (size_t half = 0; half < 2; half++) {
        vfloat factor = 1 / total[half];
        for (size_t i = 0; i < size; i += LANES) {
            vfloat square[LANES];
            UNROLL for (size_t j = 0; j < LANES; j++) {
                square[j] = i + j < size ? outputs[i + j][half] * factor : splat(0);
            }
            transpose(square);
            for (size_t lane = 0; lane < size_min(LANES, left_of(count, half * LANES)); lane++)
                store_up_to(tensor + query_offset(task, first + half * LANES + lane) + i,
                            square[lane], size - i);
        }
    }
}

#endif
