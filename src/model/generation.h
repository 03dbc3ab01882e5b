/* Batched sampling. A lane whose sequence ends takes the next prompt at once. */
#ifndef PARE_MODEL_GENERATION_H
#define PARE_MODEL_GENERATION_H

#include "model/model.h"
#include "text/tokens.h"

struct generation {
    struct model *model;
    const struct rows *prompts; /* none is empty */
    size_t max_tokens;          /* for each prompt */
    size_t token_budget;        /* for all of them together; 0 for none */
    float temperature;
    uint64_t seed;
    const struct tokens *stop_ids;
    const char *task;
    const pare_reporter *reporter;
    /* Called when a prompt's completion has grown. It may set `ended` there. May be NULL. */
    pare_status (*on_token)(void *user, size_t prompt);
    void *user;
};

struct completion {
    struct tokens tokens;
    bool stopped; /* the last token is a stop id */
    bool ended;   /* it will grow no more */
};

/* Fills in one zeroed completion for each prompt. Its tokens are to be freed on failure too.
 * *seconds leaves out the loading of weights. */
pare_status generate(const struct generation *generation, struct completion *completions,
                     double *seconds);

/* The memory that many sequences of `length` tokens take, if every block stays loaded. */
size_t generation_bytes(const struct model *model, size_t length);

#endif
