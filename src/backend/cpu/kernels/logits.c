/* From a row of logits to its loss, or to a token. */
#include "backend/cpu/kernels/softmax.h"

static void score(const struct scoring *scoring, size_t row) {
    size_t count = scoring->vocabulary;
    const float *logits = scoring->logits + row * count;
    struct top top = find_top(logits, count);
    double normalizer = top.logit + log(sum_softmax(logits, NULL, count, top.logit, 1).weight);
    struct token_score *result = &scoring->scores[row];
    *result = (struct token_score){.loss = (float)(normalizer - logits[scoring->targets[row]])};
    if (!scoring->reference)
        return;

    const float *reference = scoring->reference + row * count;
    struct top reference_top = find_top(reference, count);
    struct softmax_sums sums = sum_softmax(reference, logits, count, reference_top.logit, 1);
    double reference_normalizer = reference_top.logit + log(sums.weight);
    result->reference_loss = (float)(reference_normalizer - reference[scoring->targets[row]]);
    result->divergence = (float)(sums.lead / sums.weight - reference_normalizer + normalizer);
    result->same_top = top.token == reference_top.token;
}

static void sample(const struct sampling *sampling, size_t row) {
    float *logits = sampling->logits + row * sampling->vocabulary;
    struct top top = find_top(logits, sampling->vocabulary);
    if (sampling->log_probabilities)
        sampling->log_probabilities[row] = 0;
    if (isnan(top.logit) || sampling->temperature == 0) {
        sampling->tokens[row] = isnan(top.logit) ? -1 : (int32_t)top.token;
        return;
    }
    struct lottery lottery =
        start_lottery(logits, sampling->vocabulary, top.logit, sampling->temperature);
    size_t token = draw_token(&lottery, sampling->draws[row]);
    sampling->tokens[row] = (int32_t)token;
    if (sampling->log_probabilities)
        sampling->log_probabilities[row] = (float)log(lottery.weights[token] / lottery.total);
}

const struct logit_kernels AT_LEVEL(logit_kernels) = {score, sample};
