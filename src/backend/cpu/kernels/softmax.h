/* What the kernels on rows of logits share. */
#ifndef PARE_BACKEND_CPU_SOFTMAX_H
#define PARE_BACKEND_CPU_SOFTMAX_H

#include <float.h>

#include "backend/cpu/kernels/kernels.h"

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

static inline struct top find_top(const float *logits, size_t count) {
    float best = -INFINITY;
    size_t token = 0;
    vbits poison = {0};
    for (size_t first = 0; first < count; first += SUM_RUN) {
        vfloat largest = splat(-INFINITY);
        for (size_t i = first; i < size_min(first + SUM_RUN, count); i += LANES) {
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
    double weight; /* of e^((logit - top) / temperature) */
    double lead;   /* of that weight times (logit - other) */
};

INLINE struct softmax_sums sum_softmax(const float *logits, const float *other, size_t count,
                                       float top, float temperature) {
    struct softmax_sums sums = {0};
    for (size_t first = 0; first < count; first += SUM_RUN) {
        vfloat weights = splat(0), leads = splat(0);
        for (size_t i = first; i < size_min(first + SUM_RUN, count); i += LANES) {
            vfloat x = load_logits(logits + i, count - i);
            vfloat weight = power_of_two((x - top) * (LOG2_E / temperature));
            weights += weight;
            if (other)
                leads = fused(weight, x - load_logits(other + i, count - i), leads);
        }
        sums.weight += lane_sum(weights);
        sums.lead += lane_sum(leads);
    }
    return sums;
}

static inline double run_sum(const float *weights, size_t first, size_t count) {
    vfloat sums = splat(0);
    for (size_t i = first; i < size_min(first + SUM_RUN, count); i += LANES)
        sums += load_up_to(weights + i, count - i);
    return lane_sum(sums);
}

/* Draws tokens, in one sweep over their weights. */
struct lottery {
    const float *weights;
    size_t count;
    double total;
    size_t run;    /* the first token of the run that the sweep has reached */
    double passed; /* the weight before it */
};

/* Replaces the logits with their weights. */
static inline struct lottery start_lottery(float *logits, size_t count, float top,
                                           float temperature) {
    float slope = fminf(LOG2_E / temperature, FLT_MAX);
    for (size_t i = 0; i < count; i += LANES)
        store_up_to(logits + i, power_of_two((load_logits(logits + i, count - i) - top) * slope),
                    count - i);
    struct lottery lottery = {.weights = logits, .count = count};
    for (size_t first = 0; first < count; first += SUM_RUN)
        lottery.total += run_sum(logits, first, count);
    return lottery;
}

/* Draws must not fall from one call to the next. */
static inline size_t draw_token(struct lottery *lottery, float draw) {
    const float *weights = lottery->weights;
    double left = lottery->total * draw - lottery->passed;
    for (double sum; lottery->run < lottery->count &&
                     (sum = run_sum(weights, lottery->run, lottery->count)) <= left;
         lottery->run += SUM_RUN) {
        left -= sum;
        lottery->passed += sum;
    }
    for (size_t token = lottery->run; token < lottery->count; token++)
        if ((left -= weights[token]) < 0)
            return token;
    /* Rounding left a sliver past the end. It belongs to the last token that has a chance. */
    size_t token = lottery->count;
    while (weights[--token] == 0) {
    }
    return token;
}

#endif
