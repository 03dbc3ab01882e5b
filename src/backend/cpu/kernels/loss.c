/* From a row of logits to its training loss, and to the gradient of that. */
#include "backend/cpu/kernels/softmax.h"

/* Smaller gradients would make subnormal products, which are slow. */
#define LEAST_GRADIENT 0x1p-70F

struct softmax {
    float top;
    double total; /* of e^((logit - top) / temperature) */
};

static struct softmax softmax_of(const float *logits, size_t count, float top, float temperature) {
    return (struct softmax){top, sum_softmax(logits, NULL, count, top, temperature).weight};
}

static double log_probability(struct softmax softmax, float logit, float temperature) {
    return ((double)logit - softmax.top) / temperature - log(softmax.total);
}

/* `weight` times the probabilities of a softmax. */
struct term {
    float top, slope, weight;
};

static struct term term_of(struct softmax softmax, float temperature, double weight) {
    return (struct term){softmax.top, LOG2_E / temperature, (float)(weight / softmax.total)};
}

INLINE vfloat evaluate(struct term term, vfloat logits) {
    if (term.weight == 0)
        return splat(0);
    return term.weight * power_of_two(larger(splat(-80), (logits - term.top) * term.slope));
}

/* logits = hard + soft - taught, where `teacher` holds the weights of the last and may be NULL */
static void write_gradient(float *logits, size_t count, struct term hard, struct term soft,
                           const float *teacher, float taught) {
    if (hard.weight != 0 && soft.top == hard.top && soft.slope == hard.slope) {
        hard.weight += soft.weight;
        soft.weight = 0;
    }
    for (size_t i = 0; i < count; i += LANES) {
        vfloat x = load_logits(logits + i, count - i);
        vfloat gradient = evaluate(hard, x) + evaluate(soft, x);
        if (teacher)
            gradient -= taught * load_up_to(teacher + i, count - i);
        store_up_to(logits + i, choose(magnitude(gradient) < LEAST_GRADIENT, splat(0), gradient),
                    count - i);
    }
}

/* Replaces the teacher's logits with their weights. The lead is over the two sides' tops. */
static struct softmax_sums weigh_teacher(float *teacher, const float *logits, size_t count,
                                         float own_top, float temperature) {
    float top = find_top(teacher, count).logit, slope = LOG2_E / temperature;
    struct softmax_sums sums = {0};
    for (size_t first = 0; first < count; first += SUM_RUN) {
        vfloat weights = splat(0), leads = splat(0);
        for (size_t i = first; i < size_min(first + SUM_RUN, count); i += LANES) {
            vfloat x = load_logits(teacher + i, count - i) - top;
            vfloat weight = power_of_two(x * slope);
            weights += weight;
            leads = fused(weight, x - (load_logits(logits + i, count - i) - own_top), leads);
            store_up_to(teacher + i, weight, count - i);
        }
        sums.weight += lane_sum(weights);
        sums.lead += lane_sum(leads);
    }
    return sums;
}

static float learn_from_logits(const struct loss *job, size_t row, struct term hard,
                               struct softmax own) {
    float *logits = job->logits + row * job->vocabulary, temperature = job->temperature;
    float *teacher = job->teacher + row * job->teacher_vocabulary;
    struct softmax_sums sums = weigh_teacher(teacher, logits, job->shared, own.top, temperature);
    double weight = (double)job->divergence_weight / temperature;
    write_gradient(logits, job->shared, hard, term_of(own, temperature, weight), teacher,
                   (float)(weight / sums.weight));
    return (float)(sums.lead / sums.weight / temperature + log(own.total / sums.weight));
}

/* With the named tokens taken out, the rest has a softmax of its own. So its mass does not come
 * from a difference, and the gradient there is that softmax times the excess of mass. */
static float learn_from_entries(const struct loss *job, size_t row, struct term hard,
                                struct softmax own, float *named) {
    const struct sparse_rows *sparse = job->sparse;
    const int32_t *ids = sparse->ids + row * sparse->width;
    const float *probabilities = sparse->probabilities + row * sparse->width;
    float *logits = job->logits + row * job->vocabulary, temperature = job->temperature;
    size_t count = sparse->counts[row];
    double weight = (double)job->divergence_weight / temperature, divergence = 0;
    for (size_t i = 0; i < count; i++) {
        named[i] = logits[ids[i]];
        logits[ids[i]] = -FLT_MAX;
    }
    struct term soft = {0};
    if (count < job->shared) {
        struct softmax rest =
            softmax_of(logits, job->shared, find_top(logits, job->shared).logit, temperature);
        double tail = sparse->tails[row];
        double log_mass = log_probability(own, rest.top, temperature) + log(rest.total);
        divergence = tail > 0 ? tail * (log(tail) - log_mass) : 0;
        soft = term_of(rest, temperature, weight * (exp(log_mass) - tail));
    }
    write_gradient(logits, job->shared, hard, soft, NULL, 0);
    for (size_t i = 0; i < count; i++) {
        double taught = probabilities[i], log_own = log_probability(own, named[i], temperature);
        divergence += taught > 0 ? taught * (log(taught) - log_own) : 0;
        logits[ids[i]] =
            evaluate(hard, splat(named[i]))[0] + (float)(weight * (exp(log_own) - taught));
    }
    return (float)divergence;
}

void AT_LEVEL(loss_row)(const struct loss *job, size_t row, float *scratch) {
    float *logits = job->logits + row * job->vocabulary;
    size_t count = job->vocabulary, shared = job->teacher || job->sparse ? job->shared : 0;
    struct softmax whole = softmax_of(logits, count, find_top(logits, count).logit, 1);
    struct token_loss *result = &job->losses[row];
    *result = (struct token_loss){(float)-log_probability(whole, logits[job->targets[row]], 1), 0};
    float weight = job->row_weights ? job->row_weights[row] : job->cross_entropy_weight;
    struct term hard = term_of(whole, 1, weight);
    if (shared) {
        struct softmax own =
            shared == count && job->temperature == 1
                ? whole
                : softmax_of(logits, shared, find_top(logits, shared).logit, job->temperature);
        result->divergence = job->teacher ? learn_from_logits(job, row, hard, own)
                                          : learn_from_entries(job, row, hard, own, scratch);
    }
    write_gradient(logits + shared, count - shared, hard, (struct term){0}, NULL, 0);
    logits[job->targets[row]] -= weight;
}
