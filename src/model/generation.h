/* Batched sampling. A lane whose sequence ends takes the next one at once. */
#ifndef PARE_MODEL_GENERATION_H
#define PARE_MODEL_GENERATION_H

#include "model/model.h"
#include "text/tokens.h"

struct generation {
    struct model *model;
    const struct rows *prompts; /* none is empty */
    size_t copies;              /* completions of each prompt, which is read once; 0 for one */
    struct range chosen;        /* of the prompts, to leave the others alone; zeroed for all */
    size_t max_tokens;          /* for each completion */
    size_t token_budget;        /* for all of them together; 0 for none */
    float temperature;
    uint64_t seed;
    bool is_invariant; /* as in a pass */
    const struct tokens *stop_ids;
    const char *task;
    const pare_reporter *reporter;
    /* May be NULL. [completions, max_tokens]: of each token as it was drawn. */
    float *log_probabilities;
    /* Called when a completion has grown. It may set `ended` there. May be NULL. */
    pare_status (*on_token)(void *user, size_t completion);
    void *user;
};

struct completion {
    struct tokens tokens;
    bool stopped; /* the last token is a stop id */
    bool ended;   /* it will grow no more */
};

/* Fills in zeroed completions, prompt after prompt. Their tokens are to be freed on failure too.
 * *seconds leaves out the loading of weights. */
pare_status generate(const struct generation *generation, struct completion *completions,
                     double *seconds);

/* The memory that many sequences of `length` tokens take: their cache and logits alone, and with
 * the weights if every block stays loaded. */
size_t generation_work_bytes(const struct model *model, size_t length);
size_t generation_bytes(const struct model *model, size_t length);

#endif
