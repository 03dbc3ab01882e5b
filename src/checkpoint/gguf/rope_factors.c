/* Llama 3 scales RoPE by four settings, but its file keeps only what they divide each frequency by.
 * The share that a pair keeps of its speed rises along a line over its turns, so two points on that
 * line give the settings back. */
#include <math.h>

#include "checkpoint/gguf/source.h"

#define TOLERANCE 1e-4

struct factors {
    const struct gguf_tensor *tensor;
    double theta, largest;
};

struct settings {
    double length, low, high;
};

static double factor_at(const struct factors *factors, size_t pair) {
    float factor;
    memcpy(&factor, factors->tensor->data + pair * sizeof factor, sizeof factor);
    return factor;
}

/* In one position. */
static double turns(const struct factors *factors, size_t pair) {
    return pow(factors->theta, -(double)pair / (double)factors->tensor->columns) / (2 * M_PI);
}

/* 1 for a pair that keeps its speed, 0 for one that is slowed the most. */
static double share(const struct factors *factors, size_t pair) {
    return (factors->largest / factor_at(factors, pair) - 1) / (factors->largest - 1);
}

static double tidy(double number) {
    return round(number * 1e5) / 1e5;
}

static struct settings through(const struct factors *factors, size_t fast, size_t slow) {
    double run = (turns(factors, fast) - turns(factors, slow)) /
                 (share(factors, fast) - share(factors, slow));
    double start = turns(factors, slow) - share(factors, slow) * run;
    double length = round(1 / start);
    return (struct settings){length, tidy(length * start), tidy(length * (start + run))};
}

static bool reproduces(const struct factors *factors, struct settings settings) {
    bool fits = settings.length >= 1 && settings.length <= INT32_MAX && settings.low > 0 &&
                settings.high > settings.low && isfinite(settings.high);
    for (size_t i = 0; fits && i < factors->tensor->columns; i++) {
        double kept =
            (settings.length * turns(factors, i) - settings.low) / (settings.high - settings.low);
        kept = fmin(fmax(kept, 0), 1);
        fits = fabs(((1 - kept) / factors->largest + kept) * factor_at(factors, i) - 1) < TOLERANCE;
    }
    return fits;
}

/* With fewer than two pairs on the slope, its ends serve. */
static bool solve(struct settings *settings, const struct factors *factors) {
    size_t fast = 0, slow = factors->tensor->columns - 1;
    while (fast < slow && fabs(factor_at(factors, fast + 1) - 1) < 1e-6)
        fast++;
    while (fast < slow && share(factors, slow - 1) < 1e-6)
        slow--;
    if (fast == slow)
        return false;
    const size_t points[][2] = {{fast + 1, slow - 1}, {fast, fast + 1}, {slow - 1, slow}};
    for (size_t i = 0; i < COUNT_OF(points); i++) {
        *settings = through(factors, points[i][0], points[i][1]);
        if (reproduces(factors, *settings))
            return true;
    }
    return false;
}

pare_status derive_llama3_scaling(json_t *scaling, const struct gguf_tensor *tensor, double theta) {
    struct factors factors = {tensor, theta, 0};
    bool changes = false, even = true;
    factors.largest = factor_at(&factors, tensor->columns - 1);
    for (size_t i = 0; i < tensor->columns; i++) {
        changes |= factor_at(&factors, i) != 1;
        even &= fabs(factor_at(&factors, i) / factors.largest - 1) < 1e-6;
    }
    if (!changes)
        return PARE_OK;
    struct settings settings = {0};
    if (!even && !solve(&settings, &factors))
        return fail(PARE_UNSUPPORTED,
                    "%s does not follow Llama 3's scaling, the only kind that pare knows",
                    tensor->name);
    TRY(json_put(scaling, "rope_type", json_string(even ? "linear" : "llama3")));
    TRY(json_put(scaling, "factor", json_real(tidy(factors.largest))));
    if (even)
        return PARE_OK;
    TRY(json_put(scaling, "low_freq_factor", json_real(settings.low)));
    TRY(json_put(scaling, "high_freq_factor", json_real(settings.high)));
    return json_put(scaling, "original_max_position_embeddings",
                    json_count((size_t)settings.length));
}
