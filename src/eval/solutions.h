/* A model's worked solutions: greedy text, up to where it would begin another question. */
#ifndef PARE_EVAL_SOLUTIONS_H
#define PARE_EVAL_SOLUTIONS_H

#include "comm/comm.h"
#include "model/model.h"
#include "text/buffer.h"
#include "text/tokenizer.h"

struct solution_request {
    struct model *model;
    const struct tokenizer *tokenizer;
    const struct rows *prompts;
    size_t max_tokens;
    struct arena *arena; /* gets the texts, which end in a zero */
    const pare_reporter *reporter;
    struct comm *comm; /* its ranks divide them, and each gets all results */
};

/* Fills in one text for each prompt. *tokens is how many passed through the model. */
pare_status write_solutions(struct span *texts, size_t *tokens,
                            const struct solution_request *request);

#endif
