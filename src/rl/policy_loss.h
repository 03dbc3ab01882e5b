/* GRPO's loss for one token, as NeMo-RL defines it, and its derivative. */
#ifndef PARE_RL_POLICY_LOSS_H
#define PARE_RL_POLICY_LOSS_H

#include <stdbool.h>
#include <stddef.h>

enum kl_estimator {
    KL_K3,
    KL_K1,
    KL_K2,
};

/* What makes up for a sampler that differs from the trainer. */
enum correction {
    CORRECTION_NONE,
    CORRECTION_PLAIN,
    CORRECTION_CLAMPED,
    CORRECTION_TOKEN_MASK,    /* tokens whose weight is out of bounds count for nothing */
    CORRECTION_SEQUENCE_MASK, /* and so do sequences, by the geometric mean of their weights */
};

struct policy_loss {
    double clip_low, clip_high; /* how far below and above 1 the ratio is followed */
    double dual_clip;           /* 0 for none */
    double kl_weight;
    enum kl_estimator estimator;
    enum correction correction;
    double least_weight, most_weight;
};

/* One token's log-probabilities. */
struct token_odds {
    double sampled;   /* by the sampler */
    double previous;  /* by the trainer, before the step's first update */
    double current;   /* by the trainer now */
    double reference; /* by the model as it came */
};

struct token_verdict {
    double loss, derivative; /* the second by `current` */
    double kl, weight;
    bool is_clipped;
};

/* Whether a sequence counts, given the mean of previous - sampled over its tokens. */
bool policy_keeps_sequence(const struct policy_loss *rule, double mean_log_weight);

struct token_verdict policy_judge(const struct policy_loss *rule, struct token_odds odds,
                                  double advantage, bool sequence_is_kept);

/* Of KL(q || p), from one draw of q; `log_ratio` is log(p / q). */
double kl_estimate(enum kl_estimator estimator, double log_ratio);

#endif
