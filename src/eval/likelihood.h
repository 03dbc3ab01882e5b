/* How likely a model finds some continuations. Tokens that several of them start with are computed
 * once, and one block is loaded at a time. */
#ifndef PARE_EVAL_LIKELIHOOD_H
#define PARE_EVAL_LIKELIHOOD_H

#include "comm/comm.h"
#include "model/model.h"

/* Neither part is empty. Continuations of one context are found sooner if they share its pointer.
 */
struct continuation {
    const int32_t *context, *ids;
    size_t context_length, length;
};

/* The model reads all but the last token. */
static inline size_t input_length(const struct continuation *continuation) {
    return continuation->context_length + continuation->length - 1;
}

static inline int32_t token_at(const struct continuation *continuation, size_t position) {
    return position < continuation->context_length
               ? continuation->context[position]
               : continuation->ids[position - continuation->context_length];
}

struct likelihood {
    double log_probability; /* summed over the continuation, in nats */
    bool greedy;            /* each of its tokens was the likeliest */
};

struct likelihood_request {
    struct model *model;
    const struct continuation *continuations;
    size_t count;
    const char *task;
    const pare_reporter *reporter;
    struct comm *comm; /* its ranks divide them, and each gets all results */
};

/* Fills in one likelihood for each continuation. *tokens is how many passed through the model. */
pare_status measure_likelihoods(struct likelihood *likelihoods, size_t *tokens,
                                const struct likelihood_request *request);

#endif
