/* The scan of one head, a chunk of tokens at a time. With S the state before a chunk, and decay[t,
 * s] what is left at token t of that which token s wrote:
 *
 *     written[t] = strength[t] * residue[t]
 *     residue[t] = value[t], less what key[t] reads under the delta rule
 *     output[t]  = fade[t] * query[t] * S + sum of decay[t, s] * (query[t] . key[s]) * written[s]
 *
 * So nearly all of the work is in small products, on copies that are padded with zeros. */
#include "backend/cpu/kernels/kernels.h"

#define CHUNK SCAN_CHUNK
#define TILE_ROWS ((size_t)4)

/* Fewer tokens than this do not pay for the copies. */
#define LEAST_CHUNK ((size_t)4)

/* A decay below this counts as 0, since products with subnormal numbers are slow. */
#define LEAST_DECAY 1e-18F

struct gate {
    float step, log_decay, decay, strength;
};

struct chunk {
    const struct scan_task *task;
    size_t keys, values; /* padded sizes */
    size_t first_row, count;
    struct gate gates[CHUNK];
    float fade[CHUNK];                          /* of the state before the chunk */
    float *decay, *reads, *overlaps;            /* [CHUNK, CHUNK]; the last two times the first */
    float *query, *key, *turned_key;            /* [CHUNK, keys], and its transpose */
    float *value, *residue, *written, *scratch; /* [CHUNK, values] */
    float *state;                               /* [keys, values] */
    float *rest;
};

/* The left side of a product, which may be a transpose. */
struct side {
    const float *values;
    size_t row_step, depth_step;
};

#define PLAIN(values, width) ((struct side){(values), (width), 1})
#define TURNED(values, width) ((struct side){(values), 1, (width)})

/* to[rows, columns] = keep * to + left * right[depth, columns] */
static void multiply(float *to, float keep, struct side left, const float *right, size_t rows,
                     size_t columns, size_t depth) {
    for (size_t column = 0; column < columns; column += PANEL)
        for (size_t row = 0; row < rows; row += TILE_ROWS) {
            vfloat sums[TILE_ROWS][2];
            float *tile = to + row * columns + column;
            UNROLL for (size_t i = 0; i < 2 * TILE_ROWS; i++) {
                sums[i / 2][i % 2] =
                    keep == 0 ? splat(0) : load(tile + i / 2 * columns + i % 2 * LANES) * keep;
            }
            for (size_t k = 0; k < depth; k++) {
                const float *factors = left.values + row * left.row_step + k * left.depth_step;
                vfloat low = load(right + k * columns + column);
                vfloat high = load(right + k * columns + column + LANES);
                UNROLL for (size_t i = 0; i < TILE_ROWS; i++) {
                    vfloat factor = splat(factors[i * left.row_step]);
                    sums[i][0] = fused(factor, low, sums[i][0]);
                    sums[i][1] = fused(factor, high, sums[i][1]);
                }
            }
            UNROLL for (size_t i = 0; i < 2 * TILE_ROWS; i++) {
                store(tile + i / 2 * columns + i % 2 * LANES, sums[i / 2][i % 2]);
            }
        }
}

static void turn(float *to, const float *from, size_t rows, size_t columns) {
    for (size_t row = 0; row < rows; row += LANES)
        for (size_t column = 0; column < columns; column += LANES) {
            vfloat square[LANES];
            UNROLL for (size_t i = 0; i < LANES; i++) {
                square[i] = load(from + (row + i) * columns + column);
            }
            transpose(square);
            UNROLL for (size_t i = 0; i < LANES; i++) {
                store(to + (column + i) * rows + row, square[i]);
            }
        }
}

static void add_scaled(float *to, const float *from, float gain, size_t count) {
    for (size_t i = 0; i < count; i += LANES)
        store_up_to(
            to + i,
            fused(splat(gain), load_up_to(from + i, count - i), load_up_to(to + i, count - i)),
            count - i);
}

static void scale_row(float *to, const float *from, float gain, size_t width) {
    for (size_t i = 0; i < width; i += LANES)
        store(to + i, load(from + i) * gain);
}

static void scale_rows(float *to, const float *from, const float *gains, size_t width) {
    for (size_t row = 0; row < CHUNK; row++)
        scale_row(to + row * width, from + row * width, gains[row], width);
}

static float dot(const float *a, const float *b, size_t width) {
    vfloat sum = splat(0);
    for (size_t i = 0; i < width; i += LANES)
        sum = fused(load(a + i), load(b + i), sum);
    return lane_sum(sum);
}

static void apply_decay(const struct chunk *c, float *square) {
    for (size_t i = 0; i < CHUNK * CHUNK; i += LANES)
        store(square + i, load(square + i) * load(c->decay + i));
}

/* One head's rows in a tensor. */
struct rows_in {
    size_t first, stride, size;
};

static struct rows_in key_rows(const struct scan_task *task, size_t row) {
    const struct scan *job = task->scan;
    size_t group = task->head / (job->heads / job->groups);
    return (struct rows_in){(row * job->groups + group) * job->key_size,
                            job->groups * job->key_size, job->key_size};
}

static struct rows_in value_rows(const struct scan_task *task, size_t row) {
    const struct scan *job = task->scan;
    return (struct rows_in){(row * job->heads + task->head) * job->value_size,
                            job->heads * job->value_size, job->value_size};
}

static void copy_in(float *to, size_t rows, size_t width, const float *tensor, struct rows_in in,
                    size_t count) {
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < width; i += LANES)
            store(to + row * width + i,
                  row < count && i < in.size
                      ? load_up_to(tensor + in.first + row * in.stride + i, in.size - i)
                      : splat(0));
}

static void copy_out(float *tensor, struct rows_in in, size_t count, const float *from,
                     size_t width) {
    for (size_t row = 0; row < count; row++)
        memcpy(tensor + in.first + row * in.stride, from + row * width, in.size * sizeof *from);
}

static float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

static struct gate gate_at(const struct scan_task *task, size_t row) {
    const struct scan *job = task->scan;
    size_t at = row * job->heads + task->head;
    float x = job->steps[at] + job->step_bias[task->head];
    float soft = x > 20 ? x : log1pf(expf(x));
    float step = soft < job->least_step ? job->least_step : soft;
    float log_decay = -expf(job->log_rates[task->head]) * step, decay = expf(log_decay);
    return (struct gate){step, log_decay, decay < LEAST_DECAY ? 0 : decay,
                         job->strengths ? sigmoid(job->strengths[at]) : step};
}

static float skip_of(const struct scan_task *task) {
    return task->scan->skips ? task->scan->skips[task->head] : 0;
}

static float *take(struct chunk *c, size_t count) {
    c->rest += count;
    return c->rest - count;
}

static void lay_out(struct chunk *c, const struct scan_task *task, float *scratch) {
    *c = (struct chunk){task, round_up(task->scan->key_size, CHUNK),
                        round_up(task->scan->value_size, CHUNK), .rest = scratch};
    float **squares[] = {&c->decay, &c->reads, &c->overlaps};
    float **keyed[] = {&c->query, &c->key, &c->turned_key};
    float **valued[] = {&c->value, &c->written, &c->scratch};
    for (size_t i = 0; i < 3; i++) {
        *squares[i] = take(c, CHUNK * CHUNK);
        *keyed[i] = take(c, CHUNK * c->keys);
        *valued[i] = take(c, CHUNK * c->values);
    }
    c->residue = task->scan->strengths ? take(c, CHUNK * c->values) : c->value;
    c->state = memset(take(c, c->keys * c->values), 0, c->keys * c->values * sizeof(float));
}

/* As products, which unlike differences of logarithms lose nothing where decay is fast. */
static void find_decays(struct chunk *c) {
    for (size_t t = 0; t < CHUNK; t++) {
        c->gates[t] = t < c->count ? gate_at(c->task, c->first_row + t) : (struct gate){.decay = 1};
        float decay = c->gates[t].decay, fade = t ? c->fade[t - 1] * decay : decay;
        c->fade[t] = fade < LEAST_DECAY ? 0 : fade;
        for (size_t i = 0; i < CHUNK; i += LANES) {
            vfloat left = t ? load(c->decay + (t - 1) * CHUNK + i) * decay : splat(0);
            store(c->decay + t * CHUNK + i, choose(left < LEAST_DECAY, splat(0), left));
        }
        c->decay[t * CHUNK + t] = 1;
    }
}

/* What is left of each token's writing at the chunk's end. */
static const float *last_decays(const struct chunk *c) {
    return c->decay + (CHUNK - 1) * CHUNK;
}

static void begin_chunk(struct chunk *c, size_t token) {
    const struct scan_task *task = c->task;
    const struct scan *job = task->scan;
    size_t width = c->values;
    c->first_row = task->segment->first_query + token;
    c->count = size_min(CHUNK, task->segment->queries - token);
    copy_in(c->key, CHUNK, c->keys, job->keys, key_rows(task, c->first_row), c->count);
    copy_in(c->value, CHUNK, width, job->values, value_rows(task, c->first_row), c->count);
    turn(c->turned_key, c->key, CHUNK, c->keys);
    find_decays(c);
    if (job->strengths) {
        multiply(c->overlaps, 0, PLAIN(c->key, c->keys), c->turned_key, CHUNK, CHUNK, c->keys);
        apply_decay(c, c->overlaps);
        multiply(c->residue, 0, PLAIN(c->key, c->keys), c->state, CHUNK, width, c->keys);
    }
    for (size_t t = 0; t < CHUNK; t++) {
        float *residue = c->residue + t * width;
        for (size_t i = 0; job->strengths && i < width; i += LANES) {
            vfloat read = load(residue + i) * c->fade[t];
            for (size_t s = 0; s < t; s++)
                read = fused(splat(c->overlaps[t * CHUNK + s]), load(c->written + s * width + i),
                             read);
            store(residue + i, load(c->value + t * width + i) - read);
        }
        scale_row(c->written + t * width, residue, c->gates[t].strength, width);
    }
}

static void find_reads(struct chunk *c) {
    copy_in(c->query, CHUNK, c->keys, c->task->scan->queries, key_rows(c->task, c->first_row),
            c->count);
    multiply(c->reads, 0, PLAIN(c->query, c->keys), c->turned_key, CHUNK, CHUNK, c->keys);
    apply_decay(c, c->reads);
}

static void write_output(struct chunk *c) {
    find_reads(c);
    multiply(c->scratch, 0, PLAIN(c->query, c->keys), c->state, CHUNK, c->values, c->keys);
    scale_rows(c->scratch, c->scratch, c->fade, c->values);
    multiply(c->scratch, 1, PLAIN(c->reads, CHUNK), c->written, CHUNK, c->values, CHUNK);
    add_scaled(c->scratch, c->value, skip_of(c->task), CHUNK * c->values);
    copy_out(c->task->scan->output, value_rows(c->task, c->first_row), c->count, c->scratch,
             c->values);
}

static void advance_state(struct chunk *c) {
    scale_rows(c->scratch, c->written, last_decays(c), c->values);
    multiply(c->state, c->fade[CHUNK - 1], PLAIN(c->turned_key, CHUNK), c->scratch, c->keys,
             c->values, CHUNK);
}

/* One token, straight on a lane's state. */
static void step(const struct scan_task *task, size_t row, float *state) {
    const struct scan *job = task->scan;
    struct gate gate = gate_at(task, row);
    size_t size = job->value_size, at = value_rows(task, row).first;
    const float *key = job->keys + key_rows(task, row).first;
    const float *query = job->queries + key_rows(task, row).first;
    for (size_t i = 0, left = size; i < size; i += LANES, left -= LANES) {
        vfloat value = load_up_to(job->values + at + i, left), read = splat(0);
        for (size_t k = 0; job->strengths && k < job->key_size; k++)
            read = fused(splat(key[k]), load_up_to(state + k * size + i, left), read);
        vfloat written = (value - read * gate.decay) * gate.strength;
        vfloat output = value * skip_of(task);
        for (size_t k = 0; k < job->key_size; k++) {
            float *cells = state + k * size + i;
            vfloat next = fused(splat(key[k]), written, load_up_to(cells, left) * gate.decay);
            store_up_to(cells, next, left);
            output = fused(splat(query[k]), next, output);
        }
        store_up_to(job->output + at + i, output, left);
    }
}

static void scan(const struct scan_task *task, float *scratch) {
    const struct scan *job = task->scan;
    const struct segment *segment = task->segment;
    size_t size = job->key_size * job->value_size;
    struct rows_in own = {task->head * size, job->value_size, job->value_size};
    float *lane = state_of(&job->sequences, segment);
    if (lane && !segment_continues(segment))
        memset(lane + own.first, 0, size * sizeof *lane);
    if (lane && segment->queries < LEAST_CHUNK) {
        for (size_t token = 0; token < segment->queries; token++)
            step(task, segment->first_query + token, lane + own.first);
        return;
    }
    struct chunk c;
    lay_out(&c, task, scratch);
    if (lane)
        copy_in(c.state, c.keys, c.values, lane, own, job->key_size);
    for (size_t token = 0; token < segment->queries; token += CHUNK) {
        begin_chunk(&c, token);
        write_output(&c);
        advance_state(&c);
    }
    if (lane)
        copy_out(lane, own, job->key_size, c.state, c.values);
}

/* Gradients, named as in a chunk. */
struct back {
    const struct scan_gradients *tensors;
    float *state, *query, *key, *output, *written, *square;
    float *turned_written, *turned_state, *scratch; /* of the chunk's own tensors */
    float log_decays[CHUNK], strengths[CHUNK];
    struct head_sums sums;
};

static void add_to_decays(struct back *b, size_t first, size_t end, float gradient) {
    for (size_t j = first; j < end; j++)
        b->log_decays[j] += gradient;
}

/* Leaves the values' gradient in b->written. */
static void differentiate_writing(const struct chunk *c, struct back *b) {
    size_t width = c->values;
    multiply(b->written, 0, PLAIN(c->key, c->keys), b->state, CHUNK, width, c->keys);
    scale_rows(b->written, b->written, last_decays(c), width);
    multiply(b->written, 1, TURNED(c->reads, CHUNK), b->output, CHUNK, width, CHUNK);
    for (size_t t = CHUNK; t-- > 0;) {
        float *own = b->written + t * width;
        b->strengths[t] = dot(own, c->residue + t * width, width);
        scale_row(own, own, c->gates[t].strength, width);
        for (size_t s = 0; c->task->scan->strengths && s < t; s++)
            add_scaled(b->written + s * width, own, -c->overlaps[t * CHUNK + s], width);
    }
    turn(b->turned_state, b->state, c->keys, width);
    multiply(b->key, 0, PLAIN(c->written, width), b->turned_state, CHUNK, c->keys, width);
    scale_rows(b->key, b->key, last_decays(c), c->keys);
    for (size_t s = 0; s < CHUNK; s++)
        add_to_decays(b, s + 1, CHUNK, dot(b->key + s * c->keys, c->key + s * c->keys, c->keys));
    add_to_decays(b, 0, CHUNK, c->fade[CHUNK - 1] * dot(b->state, c->state, c->keys * width));
}

/* Queries read the state and the chunk's writing, and so do keys under the delta rule. */
struct reading {
    const float *readers, *weights;
    float *outer;  /* the gradient of what they read; destroyed */
    float *result; /* that of the readers */
    bool sees_itself;
    float keep; /* of the state's gradient */
};

static void differentiate_reading(const struct chunk *c, struct back *b, struct reading r) {
    size_t keys = c->keys, width = c->values;
    multiply(b->square, 0, PLAIN(r.outer, width), b->turned_written, CHUNK, CHUNK, width);
    for (size_t t = 0; t < CHUNK; t++) {
        float earlier = 0;
        for (size_t s = 0; s < t; s++)
            b->log_decays[s + 1] += earlier += b->square[t * CHUNK + s] * r.weights[t * CHUNK + s];
        if (!r.sees_itself)
            b->square[t * CHUNK + t] = 0;
    }
    apply_decay(c, b->square);
    scale_rows(r.outer, r.outer, c->fade, width);
    multiply(r.result, 0, PLAIN(r.outer, width), b->turned_state, CHUNK, keys, width);
    for (size_t t = 0; t < CHUNK; t++)
        add_to_decays(b, 0, t + 1, dot(r.result + t * keys, r.readers + t * keys, keys));
    multiply(r.result, 1, PLAIN(b->square, CHUNK), c->key, CHUNK, keys, CHUNK);
    multiply(b->key, 1, TURNED(b->square, CHUNK), r.readers, CHUNK, keys, CHUNK);
    multiply(b->state, r.keep, TURNED(r.readers, keys), r.outer, keys, width, CHUNK);
}

static void differentiate_gates(const struct chunk *c, struct back *b) {
    const struct scan *job = c->task->scan;
    size_t head = c->task->head;
    for (size_t t = 0; t < c->count; t++) {
        struct gate gate = c->gates[t];
        size_t at = (c->first_row + t) * job->heads + head;
        float step = -expf(job->log_rates[head]) * b->log_decays[t];
        if (job->strengths)
            b->tensors->strengths[at] = b->strengths[t] * gate.strength * (1 - gate.strength);
        else
            step += b->strengths[t];
        step *= gate.step > job->least_step ? sigmoid(job->steps[at] + job->step_bias[head]) : 0;
        b->tensors->steps[at] = step;
        b->sums.step_bias += step;
        b->sums.log_rate += b->log_decays[t] * gate.log_decay;
    }
}

static void differentiate_chunk(struct chunk *c, struct back *b) {
    struct rows_in keys = key_rows(c->task, c->first_row);
    struct rows_in values = value_rows(c->task, c->first_row);
    size_t count = CHUNK * c->values;
    memset(b->log_decays, 0, sizeof b->log_decays);
    find_reads(c);
    copy_in(b->output, CHUNK, c->values, b->tensors->output, values, c->count);
    differentiate_writing(c, b);
    scale_row(c->scratch, b->written, -1, count);
    b->sums.skip += dot(b->output, c->value, count);
    add_scaled(b->written, b->output, skip_of(c->task), count);
    copy_out(b->tensors->values, values, c->count, b->written, c->values);

    turn(b->turned_written, c->written, CHUNK, c->values);
    turn(b->turned_state, c->state, c->keys, c->values);
    differentiate_reading(
        c, b, (struct reading){c->query, c->reads, b->output, b->query, true, c->fade[CHUNK - 1]});
    if (c->task->scan->strengths) {
        differentiate_reading(
            c, b, (struct reading){c->key, c->overlaps, c->scratch, b->scratch, false, 1});
        add_scaled(b->key, b->scratch, 1, CHUNK * c->keys);
    }
    for (size_t t = 0, at = keys.first; t < c->count; t++, at += keys.stride) {
        add_scaled(b->tensors->queries + at, b->query + t * c->keys, 1, keys.size);
        add_scaled(b->tensors->keys + at, b->key + t * c->keys, 1, keys.size);
    }
    differentiate_gates(c, b);
}

/* Goes forward again for the state before each chunk, and then back. */
static struct head_sums scan_backward(const struct scan_task *task,
                                      const struct scan_gradients *gradients, float *scratch) {
    struct chunk c;
    lay_out(&c, task, scratch);
    size_t size = c.keys * c.values, chunks = divide_up(task->segment->queries, CHUNK);
    struct back b = {gradients, .state = memset(take(&c, size), 0, size * sizeof(float))};
    float **keyed[] = {&b.query, &b.key, &b.scratch};
    float **valued[] = {&b.output, &b.written, &b.turned_written};
    for (size_t i = 0; i < 3; i++) {
        *keyed[i] = take(&c, CHUNK * c.keys);
        *valued[i] = take(&c, CHUNK * c.values);
    }
    b.square = take(&c, CHUNK * CHUNK);
    b.turned_state = take(&c, size);
    for (size_t i = 0; i < chunks; i++) {
        memcpy(c.rest + i * size, c.state, size * sizeof(float));
        begin_chunk(&c, i * CHUNK);
        advance_state(&c);
    }
    for (size_t i = chunks; i-- > 0;) {
        c.state = c.rest + i * size;
        begin_chunk(&c, i * CHUNK);
        differentiate_chunk(&c, &b);
    }
    return b.sums;
}

const struct recurrence_kernels AT_LEVEL(recurrence_kernels) = {
    AT_LEVEL(convolve_strip), AT_LEVEL(convolve_strip_backward), scan, scan_backward};
