/* From graded episodes to updated parameters. */
#ifndef PARE_RL_POLICY_UPDATE_H
#define PARE_RL_POLICY_UPDATE_H

#include "rl/advantage.h"
#include "rl/micro_batches.h"
#include "rl/policy_loss.h"
#include "train/optimizer.h"

struct update_rule {
    struct advantage_rule advantage;
    struct policy_loss loss;
    bool by_sequence;     /* the loss is a mean within each episode, and then across them */
    bool masks_truncated; /* those count only in the others' advantages */
    float temperature;
};

struct policy_update {
    const struct update_rule *rule;
    const struct episodes *episodes;
    struct batching batching;
    struct learner *policy, *reference; /* the second only with a KL weight */
    const struct optimizer *optimizer;
    size_t step;
    const pare_reporter *reporter;
};

/* Means over the step's tokens, or over its updates. */
struct update_figures {
    double loss, grad_norm;
    double kl, entropy, clipped, importance;
    double probability_error, sampler_kl;
    size_t tokens;        /* that the policy ran, with prompts and padding */
    size_t idle_episodes; /* masked, or without an advantage */
};

/* Makes the step's updates, each from its share of the prompts. After the first it cannot be
 * stopped, since the parameters are then between two steps. */
pare_status update_policy(struct update_figures *figures, const struct policy_update *update);

#endif
