/* From a row of logits to its loss, or to a token. */
#include <float.h>

#include "backend/cpu/kernels/kernels.h"

/* Sums run in F32 over this many values, and in F64 across such runs. */
#define RUN_LENGTH ((size_t)32 * LANES)

/* Lanes past the end get a logit that has no probability. */
INLINE vfloat load_logits(const float *from, size_t left) {
    if (left >= LANES)
        return load(from);
    return choose(lane_numbers() < (int32_t)left, load_part(from, left), splat(-FLT_MAX));
}

struct top {
    float logit; /* NaN if any is not finite */
    size_t token;
};

static struct top find_top(const float *logits, size_t count) {
    float best = -INFINITY;
    size_t token = 0;
    vbits poison = {0};
    for (size_t first = 0; first < count; first += RUN_LENGTH) {
        vfloat largest = splat(-INFINITY);
        for (size_t i = first; i < size_min(first + RUN_LENGTH, count); i += LANES) {
            vfloat x = load_logits(logits + i, count - i);
            largest = larger(largest, x);
            poison |= (vbits)nan_unless_finite(x);
        }
        if (lane_max(largest) > best) {
            best = lane_max(largest);
            token = first;
        }
    }
    if (lane_sum((vfloat)poison) != 0)
        return (struct top){NAN, 0};
    while (logits[token] != best)
        token++;
    return (struct top){best, token};
}

struct softmax_sums {
    double weight; /* of e^(logit - top) */
    double lead;   /* of that weight times (logit - other) */
};

INLINE struct softmax_sums sum_softmax(const float *logits, const float *other, size_t count,
                                       float top) {
    struct softmax_sums sums = {0};
    for (size_t first = 0; first < count; first += RUN_LENGTH) {
        vfloat weights = splat(0), leads = splat(0);
        for (size_t i = first; i < size_min(first + RUN_LENGTH, count); i += LANES) {
            vfloat x = load_logits(logits + i, count - i);
            vfloat weight = power_of_two((x - top) * LOG2_E);
            weights += weight;
            if (other)
                leads = fused(weight, x - load_logits(other + i, count - i), leads);
        }
        sums.weight += lane_sum(weights);
        sums.lead += lane_sum(leads);
    }
    return sums;
}

static void score(const struct scoring *scoring, size_t row) {
    size_t count = scoring->vocabulary;
    const float *logits = scoring->logits + row * count;
    struct top top = find_top(logits, count);
    double normalizer = top.logit + log(sum_softmax(logits, NULL, count, top.logit).weight);
    struct token_score *result = &scoring->scores[row];
    *result = (struct token_score){.loss = (float)(normalizer - logits[scoring->targets[row]])};
    if (!scoring->reference)
        return;

    const float *reference = scoring->reference + row * count;
    struct top reference_top = find_top(reference, count);
    struct softmax_sums sums = sum_softmax(reference, logits, count, reference_top.logit);
    double reference_normalizer = reference_top.logit + log(sums.weight);
    result->reference_loss = (float)(reference_normalizer - reference[scoring->targets[row]]);
    result->divergence = (float)(sums.lead / sums.weight - reference_normalizer + normalizer);
    result->same_top = top.token == reference_top.token;
}

static double run_sum(const float *weights, size_t first, size_t count) {
    vfloat sums = splat(0);
    for (size_t i = first; i < size_min(first + RUN_LENGTH, count); i += LANES)
        sums += load_up_to(weights + i, count - i);
    return lane_sum(sums);
}

static size_t draw_token(float *logits, size_t count, struct top top, float temperature,
                         float draw) {
    float *weights = logits;
    float slope = fminf(LOG2_E / temperature, FLT_MAX);
    for (size_t i = 0; i < count; i += LANES) {
        vfloat x = load_logits(logits + i, count - i);
        store_up_to(weights + i, power_of_two((x - top.logit) * slope), count - i);
    }
    double total = 0;
    for (size_t first = 0; first < count; first += RUN_LENGTH)
        total += run_sum(weights, first, count);

    double left = total * draw;
    size_t token = 0;
    for (double sum; token < count && (sum = run_sum(weights, token, count)) <= left;
         token += RUN_LENGTH)
        left -= sum;
    for (; token < count; token++)
        if ((left -= weights[token]) < 0)
            return token;
    /* Rounding left a sliver past the end. It belongs to the last token that has a chance. */
    while (weights[--token] == 0) {
    }
    return token;
}

static void sample(const struct sampling *sampling, size_t row) {
    float *logits = sampling->logits + row * sampling->vocabulary;
    struct top top = find_top(logits, sampling->vocabulary);
    if (isnan(top.logit))
        sampling->tokens[row] = -1;
    else if (sampling->temperature == 0)
        sampling->tokens[row] = (int32_t)top.token;
    else
        sampling->tokens[row] = (int32_t)draw_token(logits, sampling->vocabulary, top,
                                                    sampling->temperature, sampling->draws[row]);
}

const struct logit_kernels AT_LEVEL(logit_kernels) = {score, sample};
