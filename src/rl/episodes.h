/* Some prompts, the completions that a model drew for them, and what those earned. */
#ifndef PARE_RL_EPISODES_H
#define PARE_RL_EPISODES_H

#include "model/generation.h"
#include "rl/prompts.h"

/* Set the first three fields, and zero the rest. Episode i is a copy of prompt i / copies. */
struct episodes {
    size_t copies, max_tokens;
    const struct mesh *mesh; /* each copy of the model on it samples and grades its own prompts */
    struct range own;        /* those of this rank */
    struct rows prompts;
    json_t *records; /* as prompts_fetch gives them */
    size_t count;
    struct completion *completions;
    float *log_probabilities; /* [count, max_tokens] */
    struct attempt *attempts;
    double *rewards;
    size_t timeouts;
    struct arena arena;
};

pare_status episodes_add(struct episodes *episodes, const struct prompts *prompts,
                         const struct prompt *prompt);

/* `how` lacks what the episodes know: the prompts, their copies and the limit of tokens. */
pare_status episodes_sample(struct episodes *episodes, struct generation how);

/* Afterwards every rank has all completions and rewards, but only its own attempts. */
pare_status episodes_grade(struct episodes *episodes, const struct tokenizer *tokenizer,
                           const struct reward *reward);
void episodes_free(struct episodes *episodes);

static inline size_t episode_length(const struct episodes *episodes, size_t episode) {
    return episodes->completions[episode].tokens.count;
}

struct episode_sums {
    double count, reward, length, truncated, timeouts;
};

void episodes_sum(struct episode_sums *sums, const struct episodes *episodes);

#endif
