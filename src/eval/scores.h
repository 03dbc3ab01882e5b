/* How well a model predicts each next token of some rows, and how far it is from a reference. */
#ifndef PARE_EVAL_SCORES_H
#define PARE_EVAL_SCORES_H

#include "comm/comm.h"
#include "model/model.h"
#include "text/tokens.h"

struct scoring_request {
    struct model *model;
    /* May be NULL. It must share the model's back end and token ids. If the vocabularies are padded
     * differently, both are scored on the shorter. */
    struct model *reference;
    const struct rows *rows;
    const char *task;
    const pare_reporter *reporter;
    struct comm *comm; /* every rank has all rows, and gets the bits that one process would */
};

/* Means over the predictions, in nats. The last three need a reference. */
struct scores {
    size_t predictions;
    double loss, reference_loss, divergence, top_agreement;
};

pare_status score_rows(struct scores *scores, const struct scoring_request *request);

/* For a manifest: how near the model is to the reference. Null without predictions. */
json_t *scores_describe(const struct scores *scores);

/* The memory that scoring takes for each model, besides its walk. */
size_t scoring_bytes(const struct model *model);

/* How many rows of logits to hold at a time. */
#define MOST_LOGIT_ROWS ((size_t)512)
size_t logit_rows(size_t vocabulary);

#endif
