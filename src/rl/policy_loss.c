#include "rl/policy_loss.h"

#include <math.h>

/* NeMo-RL also bounds the log-ratio at 20, but every estimator passes this bound before that. */
#define LARGEST_KL 10.0

double kl_estimate(enum kl_estimator estimator, double log_ratio) {
    if (estimator == KL_K1)
        return -log_ratio;
    return estimator == KL_K2 ? log_ratio * log_ratio / 2 : expm1(log_ratio) - log_ratio;
}

/* The token is a draw of the policy, so the estimate's own value is a part of its derivative. */
static double kl_derivative(enum kl_estimator estimator, double log_ratio) {
    double slope = estimator == KL_K1 ? 1 : estimator == KL_K2 ? -log_ratio : -expm1(log_ratio);
    return kl_estimate(estimator, log_ratio) + slope;
}

static bool is_within_bounds(const struct policy_loss *rule, double weight) {
    return weight >= rule->least_weight && weight <= rule->most_weight;
}

bool policy_keeps_sequence(const struct policy_loss *rule, double mean_log_weight) {
    return rule->correction != CORRECTION_SEQUENCE_MASK ||
           is_within_bounds(rule, exp(mean_log_weight));
}

static double importance(const struct policy_loss *rule, struct token_odds odds) {
    double weight = exp(odds.previous - odds.sampled);
    if (rule->correction == CORRECTION_NONE)
        return 1;
    if (rule->correction == CORRECTION_CLAMPED)
        return fmax(rule->least_weight, fmin(weight, rule->most_weight));
    return rule->correction == CORRECTION_TOKEN_MASK && !is_within_bounds(rule, weight) ? 0
                                                                                        : weight;
}

struct token_verdict policy_judge(const struct policy_loss *rule, struct token_odds odds,
                                  double advantage, bool sequence_is_kept) {
    double ratio = exp(odds.current - odds.previous);
    /* The loss is the worse of the plain one and the clipped one. */
    double followed =
        advantage > 0 ? fmin(ratio, 1 + rule->clip_high) : fmax(ratio, 1 - rule->clip_low);
    if (advantage < 0 && rule->dual_clip > 0)
        followed = fmin(followed, rule->dual_clip);
    struct token_verdict verdict = {.weight = sequence_is_kept ? importance(rule, odds) : 0,
                                    .is_clipped = advantage != 0 && followed != ratio};
    verdict.loss = -verdict.weight * advantage * followed;
    verdict.derivative = verdict.is_clipped ? 0 : verdict.loss;
    if (rule->kl_weight == 0)
        return verdict;
    double log_ratio = odds.reference - odds.current, kl = kl_estimate(rule->estimator, log_ratio);
    verdict.kl = fmax(-LARGEST_KL, fmin(kl, LARGEST_KL));
    verdict.loss += rule->kl_weight * verdict.kl;
    if (verdict.kl == kl)
        verdict.derivative += rule->kl_weight * kl_derivative(rule->estimator, log_ratio);
    return verdict;
}
