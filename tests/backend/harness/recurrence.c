/* Convolutions and scans, against their definitions token by token. A gradient is checked by the
 * change that a small step of one value makes in those. */
#include "backend/recurrence.h"

#include <string.h>

#include "harness.h"

#define NUDGE 0x1p-20
#define PROBES 3

/* Lengths around the kernels' chunk, and below the convolution's reach. */
static const struct segment segments[] = {
    {0, 67, 0, .keys = 67}, {67, 2, 67, .keys = 2}, {69, 32, 69, .keys = 32}};
#define ROWS ((size_t)101)

struct tensor {
    size_t count;
    double *exact;
    float *device, *gradient;
};

static struct tensor make(struct trial *trial, size_t count, float spread, float middle) {
    struct tensor t = {count, .exact = host_alloc(trial, count, sizeof(double))};
    float *values = random_floats(trial, count, spread);
    for (size_t i = 0; i < count; i++)
        t.exact[i] = values[i] += middle;
    t.device = to_device(trial, values, count * 4);
    t.gradient = to_device(trial, memset(values, 0, count * 4), count * 4);
    return t;
}

/* The first tensor holds the gradient of the output. */
struct subject {
    struct tensor tensors[9];
    size_t count;
    const void *job;
    void (*define)(const struct subject *, double *output, double *state);
    double *output, *state;
};

static double weighted_output(const struct subject *s) {
    double sum = 0;
    s->define(s, s->output, s->state);
    for (size_t i = 0; i < s->tensors->count; i++)
        sum += s->output[i] * s->tensors->exact[i];
    return sum;
}

static void expect_output(struct trial *trial, const struct subject *s, size_t rows) {
    float *actual = from_device(trial, s->tensors->gradient, s->tensors->count * 4);
    weighted_output(s);
    for (size_t i = 0; i < s->tensors->count / ROWS * rows; i++)
        expect_near(trial, i, actual[i], s->output[i], 64 * EPSILON * (1 + fabs(s->output[i])));
}

static void expect_gradients(struct trial *trial, const struct subject *s) {
    double base = weighted_output(s);
    for (const struct tensor *t = s->tensors + 1; t < s->tensors + s->count; t++) {
        float *actual = from_device(trial, t->gradient, t->count * 4);
        for (size_t probe = 0; probe < PROBES; probe++) {
            size_t at = random_below(trial, t->count);
            t->exact[at] += NUDGE;
            double slope = (weighted_output(s) - base) / NUDGE;
            t->exact[at] -= NUDGE;
            expect_near(trial, at, actual[at], slope, 5e-5 * (1 + fabs(slope)));
        }
    }
}

/* The first sequence again, in uneven steps, in the second of two lanes that hold rubbish. */
static bool next_step(struct segment *step) {
    static const size_t ends[] = {1, 3, 40, 41, 44, 67};
    size_t i = 0;
    while (i < COUNT_OF(ends) && ends[i] <= step->keys)
        i++;
    if (i < COUNT_OF(ends))
        *step = (struct segment){step->keys, ends[i] - step->keys, ROWS, .keys = ends[i]};
    return i < COUNT_OF(ends);
}

static struct sequence_set lanes_for(struct trial *trial, const struct subject *s,
                                     const struct segment *step, size_t floats) {
    must(RUN(trial->backend, clear, s->tensors->gradient, s->tensors->count * 4));
    float *states = to_device(trial, random_floats(trial, 2 * floats + 1, 9), 8 * floats + 4);
    return (struct sequence_set){step, 1, states, floats, ROWS};
}

static void define_convolution(const struct subject *s, double *output, double *state) {
    const struct convolution *job = s->job;
    const double *input = s->tensors[1].exact, *weights = s->tensors[2].exact;
    (void)state;
    for (const struct segment *own = segments; own < segments + COUNT_OF(segments); own++)
        for (size_t i = 0; i < own->queries * job->channels; i++) {
            size_t at = own->first_query * job->channels + i, channel = i % job->channels;
            double sum = job->bias ? s->tensors[3].exact[channel] : 0;
            for (size_t back = 0; back < job->taps && back <= i / job->channels; back++)
                sum += input[at - back * job->channels] *
                       weights[(channel + 1) * job->taps - 1 - back];
            output[at] = activation_of(ACTIVATION_SILU, sum);
        }
}

static void check_convolution(struct trial *trial, size_t channels, size_t taps, bool has_bias) {
    begin_case(trial, "convolve %zu channels with %zu taps", channels, taps);
    struct subject s = {{make(trial, ROWS * channels, 1, 0), make(trial, ROWS * channels, 2, 0),
                         make(trial, channels * taps, 1, 0), make(trial, channels, 1, 0)},
                        3 + has_bias,
                        .define = define_convolution,
                        .output = host_alloc(trial, ROWS * channels, sizeof(double))};
    const struct tensor *t = s.tensors;
    struct convolution job = {
        t[0].gradient, t[1].device, t[2].device, has_bias ? t[3].device : NULL,
        ROWS,          channels,    taps,        {segments, .count = COUNT_OF(segments)}};
    s.job = &job;
    must(RUN(trial->backend, convolve, &job));
    expect_output(trial, &s, ROWS);
    must(RUN(trial->backend, convolve_backward,
             &(struct convolution_gradients){&job, t[0].device, t[1].gradient, t[2].gradient,
                                             t[3].gradient}));
    expect_gradients(trial, &s);
    struct segment step = {0};
    job.sequences = lanes_for(trial, &s, &step, (taps - 1) * channels);
    while (next_step(&step))
        must(RUN(trial->backend, convolve, &job));
    expect_output(trial, &s, segments->queries);
}

enum {
    QUERIES = 1,
    KEYS,
    VALUES,
    STEPS,
    STEP_BIAS,
    LOG_RATES,
    SKIPS,
    STRENGTHS
};

static void define_token(const struct subject *s, size_t row, size_t head, double *output,
                         double *state) {
    const struct scan *job = s->job;
    const struct tensor *t = s->tensors;
    size_t at = row * job->heads + head, size = job->value_size;
    size_t first_key = at / (job->heads / job->groups) * job->key_size;
    const double *key = t[KEYS].exact + first_key, *query = t[QUERIES].exact + first_key;
    double step = fmax(log1p(exp(t[STEPS].exact[at] + t[STEP_BIAS].exact[head])), job->least_step);
    double decay = exp(-exp(t[LOG_RATES].exact[head]) * step);
    double strength =
        job->strengths ? activation_of(ACTIVATION_SIGMOID, t[STRENGTHS].exact[at]) : step;
    for (size_t v = 0; v < size; v++) {
        double value = t[VALUES].exact[at * size + v], read = 0, *cells = state + v * job->key_size;
        double sum = t[SKIPS].exact[head] * value;
        for (size_t k = 0; k < job->key_size; k++)
            read += key[k] * (cells[k] *= decay);
        double written = strength * (value - (job->strengths ? read : 0));
        for (size_t k = 0; k < job->key_size; k++)
            sum += query[k] * (cells[k] += key[k] * written);
        output[at * size + v] = sum;
    }
}

static void define_scan(const struct subject *s, double *output, double *state) {
    const struct scan *job = s->job;
    for (const struct segment *own = segments; own < segments + COUNT_OF(segments); own++)
        for (size_t head = 0; head < job->heads; head++) {
            memset(state, 0, job->key_size * job->value_size * sizeof *state);
            for (size_t i = 0; i < own->queries; i++)
                define_token(s, own->first_query + i, head, output, state);
        }
}

/* `rate` ranges from hardly any decay to all but the last token forgotten. */
static void check_scan(struct trial *trial, struct scan job, bool is_delta, float rate) {
    begin_case(trial, "scan of %zu by %zu, %s, at a rate of %g", job.key_size, job.value_size,
               is_delta ? "delta" : "plain", rate);
    size_t keys = ROWS * job.groups * job.key_size, values = ROWS * job.heads * job.value_size;
    float unit = 1 / sqrtf((float)job.key_size);
    struct subject s = {{make(trial, values, 1, 0), make(trial, keys, unit, 0),
                         make(trial, keys, unit, 0), make(trial, values, 1, 0),
                         make(trial, ROWS * job.heads, 2, 0), make(trial, job.heads, 1, -1),
                         make(trial, job.heads, 1, logf(rate)), make(trial, job.heads, 1, 0),
                         make(trial, ROWS * job.heads, 3, 0)},
                        STRENGTHS + is_delta,
                        &job,
                        define_scan,
                        host_alloc(trial, values, sizeof(double)),
                        host_alloc(trial, job.key_size * job.value_size, sizeof(double))};
    const struct tensor *t = s.tensors;
    job = (struct scan){t[0].gradient,       t[QUERIES].device,
                        t[KEYS].device,      t[VALUES].device,
                        t[STEPS].device,     is_delta ? t[STRENGTHS].device : NULL,
                        t[STEP_BIAS].device, t[LOG_RATES].device,
                        t[SKIPS].device,     ROWS,
                        job.heads,           job.groups,
                        job.key_size,        job.value_size,
                        is_delta ? 0 : 0.1F, {segments, .count = COUNT_OF(segments)}};
    must(RUN(trial->backend, scan, &job));
    expect_output(trial, &s, ROWS);
    must(RUN(trial->backend, scan_backward,
             &(struct scan_gradients){&job, t[0].device, t[QUERIES].gradient, t[KEYS].gradient,
                                      t[VALUES].gradient, t[STEPS].gradient, t[STRENGTHS].gradient,
                                      t[STEP_BIAS].gradient, t[LOG_RATES].gradient,
                                      t[SKIPS].gradient}));
    expect_gradients(trial, &s);
    struct segment step = {0};
    job.sequences = lanes_for(trial, &s, &step, job.heads * job.key_size * job.value_size);
    while (next_step(&step))
        must(RUN(trial->backend, scan, &job));
    expect_output(trial, &s, segments->queries);
}

void check_recurrences(struct trial *trial) {
    static const struct scan shapes[] = {
        {.heads = 4, .groups = 2, .key_size = 5, .value_size = 3},
        {.heads = 2, .groups = 1, .key_size = 33, .value_size = 17},
        {.heads = 1, .groups = 1, .key_size = 8, .value_size = 40}};
    static const float rates[] = {0.02F, 0.5F, 40};
    check_convolution(trial, 3, 1, true);
    check_convolution(trial, 17, MOST_TAPS, false);
    check_convolution(trial, 70, 4, true);
    for (size_t i = 0; i < (trial->quick ? 2 : 6); i++)
        check_scan(trial, shapes[i / 2], i % 2, rates[i % 3]);
}
