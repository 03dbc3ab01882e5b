/* The causal convolution, for a strip of channels. */
#include "backend/cpu/kernels/activation.h"

#define AHEAD ((size_t)6) /* tokens */
#define LINE ((size_t)16) /* floats */

/* Tap after tap, and then the bias. */
struct strip {
    float taps[MOST_TAPS + 1][CHANNEL_STRIP];
    size_t first, count;
};

static void load_strip(struct strip *strip, const struct convolution *job, size_t first) {
    *strip =
        (struct strip){.first = first, .count = size_min(CHANNEL_STRIP, job->channels - first)};
    for (size_t i = 0; i < strip->count; i++) {
        for (size_t tap = 0; tap < job->taps; tap++)
            strip->taps[tap][i] = job->weights[(first + i) * job->taps + tap];
        strip->taps[job->taps][i] = job->bias ? job->bias[first + i] : 0;
    }
}

/* What each tap meets at a token; NULL before the sequence. */
static void find_inputs(const float **inputs, const struct convolution *job,
                        const struct segment *segment, size_t token, size_t channel) {
    const float *state = segment_continues(segment) ? state_of(&job->sequences, segment) : NULL;
    size_t past = job->taps - 1;
    for (size_t tap = 0, at = token; tap < job->taps; tap++, at++)
        if (at >= past)
            inputs[tap] = job->input + (segment->first_query + at - past) * job->channels + channel;
        else
            inputs[tap] = state ? state + at * job->channels + channel : NULL;
}

INLINE vfloat weighted_sum(const struct strip *strip, const float *const *inputs, size_t taps,
                           size_t i) {
    vfloat sum = load(strip->taps[taps] + i);
    for (size_t tap = 0; tap < taps; tap++)
        if (inputs[tap])
            sum = fused(load(strip->taps[tap] + i), load_up_to(inputs[tap] + i, strip->count - i),
                        sum);
    return sum;
}

/* Each row comes from a later one, so the state can move in place. */
static void remember(const struct convolution *job, const struct segment *segment,
                     const struct strip *strip) {
    const float *inputs[MOST_TAPS];
    float *state = state_of(&job->sequences, segment);
    find_inputs(inputs, job, segment, segment->queries - 1, strip->first);
    for (size_t tap = 1; tap < job->taps; tap++)
        for (size_t i = 0, left = strip->count; i < strip->count; i += LANES, left -= LANES)
            store_up_to(state + (tap - 1) * job->channels + strip->first + i,
                        inputs[tap] ? load_up_to(inputs[tap] + i, left) : splat(0), left);
}

void AT_LEVEL(convolve_strip)(const struct convolution *job, size_t first) {
    struct strip strip;
    const float *inputs[MOST_TAPS];
    load_strip(&strip, job, first);
    for (size_t s = 0; s < job->sequences.count; s++) {
        const struct segment *segment = &job->sequences.segments[s];
        for (size_t token = 0; token < segment->queries; token++) {
            const size_t at = (segment->first_query + token) * job->channels + first;
            float *output = job->output + at;
            find_inputs(inputs, job, segment, token, first);
            /* Rows lie too far apart for the processor to foresee. */
            for (size_t i = 0; token + AHEAD < segment->queries && i < strip.count; i += LINE) {
                __builtin_prefetch(job->input + at + AHEAD * job->channels + i);
                __builtin_prefetch(output + AHEAD * job->channels + i, 1);
            }
            for (size_t i = 0; i < strip.count; i += LANES)
                store_up_to(output + i,
                            activated(ACTIVATION_SILU, weighted_sum(&strip, inputs, job->taps, i)),
                            strip.count - i);
        }
        if (job->sequences.states && segment->queries)
            remember(job, segment, &strip);
    }
}

/* Takes the output's gradient through the SiLU, and adds to the sums for the weights. */
static void differentiate_sums(const struct convolution_gradients *gradients,
                               const struct segment *segment, const struct strip *strip,
                               struct strip *sums) {
    const struct convolution *job = gradients->convolution;
    const float *inputs[MOST_TAPS];
    for (size_t token = 0; token < segment->queries; token++) {
        float *outer =
            gradients->output + (segment->first_query + token) * job->channels + strip->first;
        find_inputs(inputs, job, segment, token, strip->first);
        for (size_t i = 0, left = strip->count; i < strip->count; i += LANES, left -= LANES) {
            struct slope s = slope_of(ACTIVATION_SILU, weighted_sum(strip, inputs, job->taps, i));
            vfloat gradient = load_up_to(outer + i, left) * s.common * s.slope;
            store_up_to(outer + i, gradient, left);
            store(sums->taps[job->taps] + i, load(sums->taps[job->taps] + i) + gradient);
            for (size_t tap = 0; tap < job->taps; tap++)
                if (inputs[tap])
                    store(sums->taps[tap] + i, fused(gradient, load_up_to(inputs[tap] + i, left),
                                                     load(sums->taps[tap] + i)));
        }
    }
}

static void differentiate_inputs(const struct convolution_gradients *gradients,
                                 const struct segment *segment, const struct strip *strip) {
    const struct convolution *job = gradients->convolution;
    for (size_t token = 0; token < segment->queries; token++) {
        size_t at = (segment->first_query + token) * job->channels + strip->first;
        for (size_t i = 0, left = strip->count; i < strip->count; i += LANES, left -= LANES) {
            vfloat sum = splat(0);
            for (size_t later = 0; later < size_min(job->taps, segment->queries - token); later++)
                sum = fused(load(strip->taps[job->taps - 1 - later] + i),
                            load_up_to(gradients->output + at + later * job->channels + i, left),
                            sum);
            store_up_to(gradients->input + at + i, sum, left);
        }
    }
}

void AT_LEVEL(convolve_strip_backward)(const struct convolution_gradients *gradients,
                                       size_t first) {
    const struct convolution *job = gradients->convolution;
    struct strip strip, sums = {0};
    load_strip(&strip, job, first);
    for (size_t s = 0; s < job->sequences.count; s++) {
        differentiate_sums(gradients, &job->sequences.segments[s], &strip, &sums);
        differentiate_inputs(gradients, &job->sequences.segments[s], &strip);
    }
    for (size_t i = 0; i < strip.count; i++) {
        for (size_t tap = 0; gradients->weights && tap < job->taps; tap++)
            gradients->weights[(first + i) * job->taps + tap] += sums.taps[tap][i];
        if (gradients->bias)
            gradients->bias[first + i] += sums.taps[job->taps][i];
    }
}
