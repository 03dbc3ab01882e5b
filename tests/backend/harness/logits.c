#include <math.h>
#include <string.h>

#include "base/random.h"
#include "harness.h"

enum {
    ROWS = 6
};

static double log_sum(const float *logits, size_t count, double temperature) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += exp(logits[i] / temperature);
    return log(sum);
}

static size_t first_top(const float *logits, size_t count) {
    size_t top = 0;
    for (size_t i = 1; i < count; i++)
        top = logits[i] > logits[top] ? i : top;
    return top;
}

/* The first row has two tops, and the last is not finite. */
static float *random_logits(struct trial *trial, size_t vocabulary) {
    float *logits = random_floats(trial, ROWS * vocabulary, 12);
    logits[vocabulary / 2] = logits[vocabulary - 1] = 13;
    logits[ROWS * vocabulary - 1] = vocabulary % 2 ? NAN : -INFINITY;
    return logits;
}

static void check_score(struct trial *trial, size_t vocabulary) {
    begin_case(trial, "score over %zu tokens", vocabulary);
    float *logits = random_logits(trial, vocabulary);
    float *reference = random_floats(trial, ROWS * vocabulary, 1);
    int32_t targets[ROWS];
    for (size_t i = 0; i < ROWS * vocabulary; i++)
        reference[i] += logits[i] - 3;
    for (size_t row = 0; row < ROWS; row++)
        targets[row] = (int32_t)random_below(trial, vocabulary);
    struct token_score scores[ROWS];
    size_t bytes = ROWS * vocabulary * 4;
    must(RUN(trial->backend, score,
             &(struct scoring){scores, to_device(trial, logits, bytes),
                               to_device(trial, reference, bytes), targets, ROWS, vocabulary}));
    for (size_t row = 0; row < ROWS - 1; row++, logits += vocabulary, reference += vocabulary) {
        double own = log_sum(logits, vocabulary, 1), other = log_sum(reference, vocabulary, 1);
        double divergence = 0;
        for (size_t i = 0; i < vocabulary; i++)
            divergence += exp(reference[i] - other) * (reference[i] - other - (logits[i] - own));
        expect_near(trial, row, scores[row].loss, own - logits[targets[row]], 64 * EPSILON);
        expect_near(trial, row, scores[row].reference_loss, other - reference[targets[row]],
                    64 * EPSILON);
        expect_near(trial, row, scores[row].divergence, divergence, 64 * EPSILON);
        expect(trial,
               scores[row].same_top ==
                   (first_top(logits, vocabulary) == first_top(reference, vocabulary)),
               "the tops are compared");
    }
    expect(trial, !isfinite(scores[ROWS - 1].loss), "a bad logit spoils the loss");
}

static void check_sample(struct trial *trial, size_t vocabulary, float temperature) {
    begin_case(trial, "sample from %zu tokens at temperature %g", vocabulary, temperature);
    float *logits = random_logits(trial, vocabulary);
    float draws[ROWS] = {0.5F, 0, 1 - 0x1p-24F, 0.123F, 0.87F, 0.5F};
    int32_t tokens[ROWS];
    float logs[ROWS];
    must(RUN(trial->backend, sample,
             &(struct sampling){tokens, to_device(trial, logits, ROWS * vocabulary * 4), draws,
                                ROWS, vocabulary, temperature, logs}));
    for (size_t row = 0; row < ROWS - 1; row++, logits += vocabulary) {
        size_t token = (size_t)tokens[row];
        if (temperature == 0 || token >= vocabulary) {
            expect(trial, token == first_top(logits, vocabulary), "the first top is picked");
            continue;
        }
        double all = log_sum(logits, vocabulary, temperature);
        expect_near(trial, row, logs[row], (double)logits[token] / temperature - all,
                    128 * EPSILON);
        double before = exp(log_sum(logits, token, temperature) - all);
        double after = exp(log_sum(logits, token + 1, temperature) - all);
        expect_near(trial, row, draws[row], (before + after) / 2,
                    (after - before) / 2 + 64 * EPSILON);
    }
    expect(trial, tokens[ROWS - 1] == -1, "a bad logit gives no token");
}

void check_logits(struct trial *trial) {
    static const size_t vocabularies[] = {1, 2, 15, 16, 33, 512, 513, 5000};
    for (size_t i = 0; i < COUNT_OF(vocabularies); i++) {
        check_score(trial, vocabularies[i]);
        check_sample(trial, vocabularies[i], 0);
        check_sample(trial, vocabularies[i], 0.7F);
    }
}
