#include <math.h>

#include "backend/fitting.h"
#include "backend/recurrence.h"
#include "backend/training.h"
#include "model/blocks/recurrent_block.h"

#define LENGTH_EPSILON 1e-6F

/* Heads, or groups of them. */
static size_t units_of(const struct recurrent_block *self, enum signal signal) {
    return signal <= SIGNAL_KEYS ? self->shape.groups : self->shape.heads;
}

static size_t unit_size(const struct recurrent_block *self, enum signal signal) {
    return self->sizes[signal] / units_of(self, signal);
}

/* Those that this rank convolves and scans, for the tokens of all. */
static struct range own_units(const struct recurrent_block *self, enum signal signal) {
    const struct mesh *mesh = self->block.mesh;
    return mesh ? swap_units(mesh->context, mesh->context->rank, units_of(self, signal))
                : (struct range){0, units_of(self, signal)};
}

static size_t scanned_rows(const struct recurrent_block *self, const struct pass *pass) {
    return pass->tokens * block_context_ranks(&self->block);
}

/* For each token. Ranks that outnumber the groups each get a copy of one. */
static size_t room_of(const struct recurrent_block *self, enum signal signal) {
    return size_max(units_of(self, signal), block_context_ranks(&self->block)) *
           unit_size(self, signal);
}

/* What those copies add to the queries and keys. */
static size_t copied_floats(const struct recurrent_block *self) {
    return 2 * (room_of(self, SIGNAL_KEYS) - self->sizes[SIGNAL_KEYS]);
}

static size_t kept_floats(const struct block *block, size_t tokens) {
    const struct recurrent_block *self = self_of(block);
    size_t shortened = self->layout->is_delta ? 2 * room_of(self, SIGNAL_KEYS) : 0;
    return tokens * (self->projected + self->convolved + 2 * copied_floats(self) + shortened +
                     inner_size(self));
}

static size_t scratch_floats(const struct block *block, size_t tokens) {
    return tokens * (block->width + self_of(block)->projected) + kept_floats(block, tokens);
}

static size_t backward_floats(const struct block *block, size_t tokens) {
    const struct recurrent_block *self = self_of(block);
    return tokens * (3 * block->width +
                     size_max(self->projected + copied_floats(self), 3 * inner_size(self)));
}

/* On the way back, `signals` and `scanned` become their gradients. */
struct tensors {
    float *normed, *room; /* scratch; the second holds the projections at least */
    float *signals[SIGNALS];
    float *convolved[CONVOLVED_SIGNALS], *scanning[CONVOLVED_SIGNALS];
    float *scanned;
};

static struct tensors lay_out(const struct recurrent_block *self, const struct pass *pass) {
    size_t tokens = pass->tokens;
    struct tensors t = {pass->scratch, .room = pass->scratch + tokens * self->block.width};
    float *kept = pass->kept ? pass->kept : t.room + tokens * self->projected;
    for (enum signal i = 0; i < SIGNALS; i++)
        t.signals[i] = self->sizes[i] ? take_floats(&kept, tokens * room_of(self, i)) : NULL;
    for (enum signal i = 0; i < CONVOLVED_SIGNALS; i++) {
        t.scanning[i] = t.convolved[i] = take_floats(&kept, tokens * room_of(self, i));
        if (self->layout->is_delta && i != SIGNAL_VALUES)
            t.scanning[i] = take_floats(&kept, tokens * room_of(self, i));
    }
    t.scanned = kept;
    return t;
}

/* Copies a projection's outputs to their signals, or back. */
static pare_status transfer(const struct recurrent_block *self, const struct pass *pass,
                            const struct tensors *t, size_t index, float *outputs, bool back) {
    const struct projection_layout *layout = &self->layout->projections[index];
    size_t runs = self->layout->is_by_group ? self->shape.groups : 1;
    size_t stride = self->linears[index].stored.weights.rows / runs;
    for (size_t i = 0; i < layout->signal_count; i++) {
        size_t rows = pass->tokens * runs, size = self->sizes[layout->signals[i]] / runs;
        float *own = t->signals[layout->signals[i]], *among = take_floats(&outputs, size);
        TRY(RUN(pass->backend, rearrange,
                back ? &(struct rearrangement){among, own, rows, size, .to_stride = stride}
                     : &(struct rearrangement){own, among, rows, size, .from_stride = stride}));
    }
    return PARE_OK;
}

/* The group that begins with linear `first`, with its outputs in the room. */
static struct projection projection_at(const struct recurrent_block *self, const struct pass *pass,
                                       const struct tensors *t, size_t first) {
    const struct linear *linears = self->linears + first;
    struct projection projection = {linears, .input = t->normed, .rows = pass->tokens};
    float *room = t->room;
    for (size_t i = 0;
         linears + i < block_writer(&self->block) && linears[i].group == linears->group; i++)
        projection.outputs[projection.count++] =
            take_floats(&room, pass->tokens * linears[i].stored.weights.rows);
    return projection;
}

static struct sequence_set sequences_of(const struct block *block, const struct pass *pass,
                                        size_t offset) {
    return (struct sequence_set){pass->segments, pass->segment_count,
                                 pass->cache ? pass->cache + offset : NULL, block->state_floats,
                                 pass->lane_slots};
}

static float *at_channel(float *values, size_t offset) {
    return values ? values + offset : NULL;
}

static size_t first_channel(const struct recurrent_block *self, enum signal signal) {
    return self->channels[signal] + own_units(self, signal).first * unit_size(self, signal);
}

static float *at_own_heads(const struct recurrent_block *self, float *values) {
    return at_channel(values, own_units(self, SIGNAL_STEPS).first);
}

static pare_status swap_signal(const struct recurrent_block *self, const struct pass *pass,
                               enum signal signal, float *values, bool to_heads) {
    return block_swap(
        &self->block,
        (struct swap){values, pass->tokens, units_of(self, signal), unit_size(self, signal)},
        to_heads);
}

/* The gates meet only the scan's output, and stay with their tokens. */
static pare_status swap_signals(const struct recurrent_block *self, const struct pass *pass,
                                const struct tensors *t, bool to_heads) {
    for (enum signal i = 0; i < SIGNALS; i++)
        if (t->signals[i] && i != SIGNAL_GATES)
            TRY(swap_signal(self, pass, i, t->signals[i], to_heads));
    return PARE_OK;
}

static struct convolution convolution_of(const struct recurrent_block *self,
                                         const struct pass *pass, const struct tensors *t,
                                         enum signal signal) {
    size_t first = first_channel(self, signal), taps = self->shape.taps;
    return (struct convolution){t->convolved[signal],
                                t->signals[signal],
                                self->vectors[TAPS].device + first * taps,
                                at_channel(self->vectors[TAP_BIAS].device, first),
                                scanned_rows(self, pass),
                                own_units(self, signal).count * unit_size(self, signal),
                                taps,
                                sequences_of(&self->block, pass, first * (taps - 1))};
}

/* Gives keys a length of 1, and queries the usual scale of attention besides. */
static struct norm length_norm(const struct recurrent_block *self, enum signal signal) {
    float size = (float)self->shape.key_size;
    return (struct norm){NULL, self->shape.key_size, LENGTH_EPSILON / size,
                         .offset = signal == SIGNAL_QUERIES ? 1 / size : 1 / sqrtf(size)};
}

static struct scan scan_of(const struct recurrent_block *self, const struct pass *pass,
                           const struct tensors *t) {
    const struct recurrent_shape *shape = &self->shape;
    return (struct scan){
        .output = t->scanned,
        .queries = t->scanning[SIGNAL_QUERIES],
        .keys = t->scanning[SIGNAL_KEYS],
        .values = t->scanning[SIGNAL_VALUES],
        .steps = t->signals[SIGNAL_STEPS],
        .strengths = t->signals[SIGNAL_STRENGTHS],
        .step_bias = at_own_heads(self, self->vectors[STEP_BIAS].device),
        .log_rates = at_own_heads(self, self->vectors[LOG_RATES].device),
        .skips = at_own_heads(self, self->vectors[SKIPS].device),
        .rows = scanned_rows(self, pass),
        .heads = own_units(self, SIGNAL_STEPS).count,
        .groups = own_units(self, SIGNAL_KEYS).count,
        .key_size = shape->key_size,
        .value_size = shape->value_size,
        .least_step = shape->least_step,
        .sequences = sequences_of(&self->block, pass, self->convolved * (shape->taps - 1)),
    };
}

static struct norm inner_norm(const struct recurrent_block *self) {
    struct norm norm = block_norm(&self->block, &self->vectors[INNER_NORM]);
    norm.groups = self->layout->is_delta ? 1 : self->shape.groups;
    norm.width /= norm.groups;
    return norm;
}

/* `between` is what the first of the two steps gives. It may be `hidden`. */
static pare_status gate_and_normalize(const struct recurrent_block *self, const struct pass *pass,
                                      const struct tensors *t, float *between, float *hidden) {
    struct norm norm = inner_norm(self);
    size_t count = pass->tokens * inner_size(self);
    const float *gates = t->signals[SIGNAL_GATES];
    if (self->layout->is_delta) {
        TRY(RUN(pass->backend, rms_norm, between, t->scanned, count / norm.width, norm));
        return RUN(pass->backend, activate, ACTIVATION_SILU, hidden, gates, between, count);
    }
    TRY(RUN(pass->backend, activate, ACTIVATION_SILU, between, gates, t->scanned, count));
    return RUN(pass->backend, rms_norm, hidden, between, count / norm.width, norm);
}

static pare_status forward(const struct block *block, const struct pass *pass) {
    const struct recurrent_block *self = self_of(block);
    struct tensors t = lay_out(self, pass);
    TRY(block_normalize(block, pass, &self->vectors[NORM], t.normed));
    for (size_t first = 0; first + 1 < block->linear_count;) {
        struct projection projection = projection_at(self, pass, &t, first);
        TRY(linear_project(pass->backend, pass->observer, &projection));
        for (size_t i = 0; i < projection.count; i++)
            TRY(transfer(self, pass, &t, first++, projection.outputs[i], false));
    }
    if (pass->observer && pass->observer->see_values && !self->layout->is_delta)
        TRY(pass->observer->see_values(pass->observer, t.signals[SIGNAL_VALUES], pass->tokens));
    struct scan scan = scan_of(self, pass, &t);
    TRY(swap_signals(self, pass, &t, true));
    for (enum signal i = 0; i < CONVOLVED_SIGNALS; i++) {
        struct convolution convolution = convolution_of(self, pass, &t, i);
        TRY(RUN(pass->backend, convolve, &convolution));
        if (t.scanning[i] != t.convolved[i])
            TRY(RUN(pass->backend, rms_norm, t.scanning[i], t.convolved[i], scan.rows * scan.groups,
                    length_norm(self, i)));
    }
    TRY(RUN(pass->backend, scan, &scan));
    TRY(swap_signal(self, pass, SIGNAL_VALUES, t.scanned, false));
    if (!block_must_write(block, pass))
        return PARE_OK;
    TRY(gate_and_normalize(self, pass, &t, t.room, t.room));
    return block_write(block, pass, t.room, NULL, t.normed);
}

static pare_status gate_backward(const struct recurrent_block *self, const struct pass *pass,
                                 const struct tensors *t, const float *gradient) {
    size_t count = pass->tokens * inner_size(self);
    float *between = t->room, *hidden = between + count, *outer = hidden + count;
    float *gates = t->signals[SIGNAL_GATES];
    struct norm norm = inner_norm(self);
    struct norm_gradients job = {
        outer,       self->vectors[INNER_NORM].gradient, outer, between, count / norm.width,
        .norm = norm};
    TRY(gate_and_normalize(self, pass, t, between, hidden));
    TRY(block_write_backward(&self->block, pass, gradient, hidden, NULL, outer));
    if (!self->layout->is_delta) {
        TRY(RUN(pass->backend, rms_norm_backward, &job));
        return RUN(pass->backend, activate_backward, ACTIVATION_SILU, gates, t->scanned, outer,
                   count);
    }
    TRY(RUN(pass->backend, activate_backward, ACTIVATION_SILU, gates, between, outer, count));
    job.input = job.input_gradient = t->scanned;
    job.output_gradient = between;
    return RUN(pass->backend, rms_norm_backward, &job);
}

static pare_status scan_backward(const struct recurrent_block *self, const struct pass *pass,
                                 const struct tensors *t) {
    const struct vector *vectors = self->vectors;
    struct scan scan = scan_of(self, pass, t);
    float *room = t->room, *inner[CONVOLVED_SIGNALS];
    for (enum signal i = 0; i < CONVOLVED_SIGNALS; i++)
        inner[i] = take_floats(&room, pass->tokens * room_of(self, i));
    TRY(RUN(pass->backend, scan_backward,
            &(struct scan_gradients){&scan, t->scanned, inner[SIGNAL_QUERIES], inner[SIGNAL_KEYS],
                                     inner[SIGNAL_VALUES], t->signals[SIGNAL_STEPS],
                                     t->signals[SIGNAL_STRENGTHS],
                                     at_own_heads(self, vectors[STEP_BIAS].gradient),
                                     at_own_heads(self, vectors[LOG_RATES].gradient),
                                     at_own_heads(self, vectors[SKIPS].gradient)}));
    for (enum signal i = 0; i < CONVOLVED_SIGNALS; i++) {
        struct convolution convolution = convolution_of(self, pass, t, i);
        if (t->scanning[i] != t->convolved[i])
            TRY(RUN(pass->backend, rms_norm_backward,
                    &(struct norm_gradients){inner[i], NULL, inner[i], t->convolved[i],
                                             scan.rows * scan.groups,
                                             .norm = length_norm(self, i)}));
        TRY(RUN(pass->backend, convolve_backward,
                &(struct convolution_gradients){
                    &convolution, inner[i], t->signals[i],
                    at_channel(vectors[TAPS].gradient, first_channel(self, i) * self->shape.taps),
                    at_channel(vectors[TAP_BIAS].gradient, first_channel(self, i))}));
    }
    return PARE_OK;
}

static pare_status backward(const struct block *block, const struct pass *pass, float *gradient) {
    const struct recurrent_block *self = self_of(block);
    struct tensors t = lay_out(self, pass);
    size_t count = pass->tokens * block->width;
    float *sum = take_floats(&t.room, count), *addend = take_floats(&t.room, count);
    TRY(gate_backward(self, pass, &t, gradient));
    TRY(swap_signal(self, pass, SIGNAL_VALUES, t.scanned, true));
    TRY(scan_backward(self, pass, &t));
    TRY(swap_signals(self, pass, &t, false));
    TRY(block_normalize(block, pass, &self->vectors[NORM], t.normed));
    for (size_t first = 0; first + 1 < block->linear_count;) {
        struct projection p = projection_at(self, pass, &t, first);
        struct back_projection back = {p.linears, p.count, {0},
                                       p.input,   p.rows,  .input_gradient = first ? addend : sum};
        for (size_t i = 0; i < p.count; i++) {
            back.output_gradients[i] = p.outputs[i];
            TRY(transfer(self, pass, &t, first++, p.outputs[i], true));
        }
        TRY(linear_backward(pass->backend, pass->observer, &back));
        if (back.input_gradient == addend)
            TRY(RUN(pass->backend, combine, sum, addend, 1, 1, count));
    }
    return block_normalize_backward(block, pass, &self->vectors[NORM], sum, gradient);
}

static pare_status fork_state(const struct block *block, const struct pass *pass, size_t to,
                              size_t from, size_t count) {
    size_t size = block->state_floats;
    (void)count;
    return RUN(pass->backend, copy_rows,
               &(struct row_copy){pass->cache + to / pass->lane_slots * size,
                                  pass->cache + from / pass->lane_slots * size, NULL, NULL, 1,
                                  size});
}

const struct block_kind recurrent_kind = {
    .section = "linear_attention",
    .bytes = sizeof(struct recurrent_block),
    .scratch_floats = scratch_floats,
    .forward = forward,
    .kept_floats = kept_floats,
    .backward_floats = backward_floats,
    .backward = backward,
    .fork = fork_state,
    .narrow = recurrent_narrow,
};
