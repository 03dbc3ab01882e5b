/* Attention for single queries, with the very sums of the tiled kernel in attention.c: the same
 * roundings, chunks and order. Here keys take the lanes for the scores, and the head takes them for
 * the output. */
#include <float.h>

#include "backend/cpu/kernels/attention.h"

#define CHUNK_VECTORS (KEY_CHUNK / LANES)

/* Some keys and values of one head. A unit is as in panel.h. */
struct chunk {
    size_t count;
    size_t width;   /* the vectors of a head */
    vfloat *keys;   /* [units of the head, CHUNK_VECTORS] */
    vfloat *values; /* [units of keys, width] */
};

struct query_state {
    vfloat top, total; /* the same in all lanes */
    vfloat vectors[];  /* the output, and then the query's units */
};

/* LANES units from the head's element `index` on. */
INLINE vfloat load_units(const float *head, size_t index, size_t size, bool narrow, bool paired) {
    vfloat first = index < size ? load_up_to(head + index, size - index) : splat(0);
#if NATIVE_BF16
    if (paired)
        return narrow_bf16(first, index + LANES < size
                                      ? load_up_to(head + index + LANES, size - index - LANES)
                                      : splat(0));
#endif
    (void)paired;
    return narrow ? round_to_bf16(first) : first;
}

INLINE void pack_chunk(const struct chunk *chunk, const struct head_task *task, size_t first,
                       bool narrow, bool paired) {
    const struct attention *a = task->attention;
    const size_t size = a->head_size, stride = a->kv_heads * size, per_unit = paired ? 2 : 1;
    const float *keys = a->keys + key_offset(task, task->head, first);
    const float *values = a->values + key_offset(task, task->head, first);
    for (size_t key = 0; key < chunk->count; key += LANES) {
        size_t left = task->segment->keys - first;
        fetch_rows(keys, key + PANEL, size_min(key + PANEL + LANES, left), stride, size);
        fetch_rows(values, key, size_min(key + LANES, left), stride, size);
        for (size_t i = 0; i < size; i += per_unit * LANES) {
            vfloat square[LANES];
            UNROLL for (size_t j = 0; j < LANES; j++) {
                size_t own = size_min(key + j, chunk->count - 1);
                square[j] = load_units(keys + own * stride, i, size, narrow, paired);
            }
            transpose(square);
            UNROLL for (size_t j = 0; j < LANES; j++) {
                chunk->keys[(i / per_unit + j) * CHUNK_VECTORS + key / LANES] = square[j];
            }
        }
    }
    for (size_t key = 0; key < chunk->count; key += per_unit)
        for (size_t i = 0; i < size; i += LANES) {
            vfloat unit = load_units(values + key * stride, i, size, narrow && !paired, false);
#if NATIVE_BF16
            if (paired)
                unit = pair_bf16(unit, key + 1 < chunk->count
                                           ? load_up_to(values + (key + 1) * stride + i, size - i)
                                           : splat(0));
#endif
            chunk->values[key / per_unit * chunk->width + i / LANES] = unit;
        }
}

/* The first `hidden` keys lie before the window. Gives what the earlier weights are to keep. */
INLINE vfloat weigh_keys(float *weights, struct query_state *state, const struct chunk *chunk,
                         size_t hidden, size_t units, float slope, bool paired) {
    const float *query = (const float *)(state->vectors + chunk->width);
    vfloat scores[CHUNK_VECTORS] = {0}, top = state->top;
    for (size_t unit = 0; unit < units; unit++)
        UNROLL for (size_t v = 0; v < CHUNK_VECTORS; v++) {
            scores[v] = multiply_add(paired, load_splat(query + unit),
                                     chunk->keys[unit * CHUNK_VECTORS + v], scores[v]);
        }
    UNROLL for (size_t v = 0; v < CHUNK_VECTORS; v++) {
        vint keys = lane_numbers() + (int32_t)(v * LANES);
        scores[v] = choose((keys >= (int32_t)hidden) & (keys < (int32_t)chunk->count), scores[v],
                           splat(-INFINITY));
        top = larger(top, scores[v]);
    }
    top = splat(lane_max(top));
    UNROLL for (size_t v = 0; v < CHUNK_VECTORS; v++) {
        store(weights + v * LANES, power_of_two((scores[v] - top) * slope));
    }
    float total = 0;
    for (size_t key = 0; key < chunk->count; key++)
        total += weights[key];
    vfloat keep = power_of_two((state->top - top) * slope);
    state->total = fused(state->total, keep, splat(total));
    state->top = top;
    return keep;
}

/* `vectors` of the output from `first` on, which keeps as many sums in flight. */
INLINE void mix(vfloat *output, const struct chunk *chunk, const float *weights, vfloat keep,
                size_t first, size_t vectors, bool paired) {
    vfloat sums[4];
    UNROLL for (size_t v = 0; v < vectors; v++) {
        sums[v] = output[first + v] * keep;
    }
    for (size_t unit = 0; unit < divide_up(chunk->count, paired ? 2 : 1); unit++)
        UNROLL for (size_t v = 0; v < vectors; v++) {
            sums[v] = multiply_add(paired, load_splat(weights + unit),
                                   chunk->values[unit * chunk->width + first + v], sums[v]);
        }
    memcpy(output + first, sums, vectors * sizeof *sums);
}

INLINE void add_chunk(struct query_state *state, const struct chunk *chunk, size_t hidden,
                      const struct attention *a, bool narrow, bool paired) {
    const size_t per_unit = paired ? 2 : 1;
    float weights[KEY_CHUNK];
    vfloat keep = weigh_keys(weights, state, chunk, hidden, divide_up(a->head_size, per_unit),
                             a->scale * LOG2_E, paired);
    for (size_t key = 0; narrow && key < KEY_CHUNK; key += per_unit * LANES)
        store(weights + key / per_unit, load_units(weights, key, KEY_CHUNK, true, paired));
    size_t first = 0;
    for (; first + 4 <= chunk->width; first += 4)
        mix(state->vectors, chunk, weights, keep, first, 4, paired);
    for (; first < chunk->width; first++)
        mix(state->vectors, chunk, weights, keep, first, 1, paired);
}

INLINE void attend_heads(const struct head_task *task, size_t query, vfloat *scratch, bool narrow,
                         bool paired) {
    const struct attention *a = task->attention;
    const size_t size = a->head_size, group = a->heads / a->kv_heads, per_unit = paired ? 2 : 1;
    const size_t width = divide_up(size, LANES), state_vectors = 2 + 2 * width;
    const size_t end = query_position(task, query) + 1, begin = window_start(a->window, end - 1);
    struct chunk chunk = {0, width, scratch, scratch + KEY_CHUNK * width};
    vfloat *states = chunk.values + KEY_CHUNK * width;
    const size_t at =
        query_offset(&(struct head_task){a, task->segment, task->head * group}, query);
    /* Lanes without a key are hidden, but must not hold values that are slow to multiply. */
    memset(chunk.keys, 0, KEY_CHUNK * width / per_unit * sizeof(vfloat));
    for (size_t head = 0; head < group; head++) {
        struct query_state *state = (void *)(states + head * state_vectors);
        memset(state, 0, state_vectors * sizeof(vfloat));
        state->top = splat(-FLT_MAX);
        for (size_t i = 0; i < size; i += per_unit * LANES)
            state->vectors[width + i / per_unit / LANES] =
                load_units(a->queries + at + head * size, i, size, narrow, paired);
    }
    for (size_t key = begin / KEY_CHUNK * KEY_CHUNK; key < end; key += KEY_CHUNK) {
        chunk.count = size_min(KEY_CHUNK, end - key);
        pack_chunk(&chunk, task, key, narrow, paired);
        for (size_t head = 0; head < group; head++)
            add_chunk((void *)(states + head * state_vectors), &chunk, left_of(begin, key), a,
                      narrow, paired);
    }
    for (size_t head = 0; head < group; head++) {
        const struct query_state *state = (const void *)(states + head * state_vectors);
        for (size_t i = 0; i < size; i += LANES)
            store_up_to(a->output + at + head * size + i,
                        state->vectors[i / LANES] * (1 / state->total), size - i);
    }
}

void AT_LEVEL(attend_as_tiled)(const struct head_task *task, size_t query, bool narrow,
                               float *scratch) {
    if (NATIVE_BF16 && narrow)
        attend_heads(task, query, (vfloat *)scratch, true, true);
    else
        attend_heads(task, query, (vfloat *)scratch, narrow, false);
}
