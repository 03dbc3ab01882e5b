/* A run of pruning, from the options to the published folder. */
#ifndef PARE_PRUNE_PRUNE_H
#define PARE_PRUNE_PRUNE_H

#include "eval/exam.h"
#include "pare/prune.h"

/* In the order of their cost. */
enum refit {
    REFIT_NONE,
    REFIT_SOLVED, /* each block from the source's statistics alone */
    REFIT_FITTED, /* and then on the stream that the pruned blocks give */
    REFIT_TUNED,  /* and by gradient */
};

struct prune_request {
    struct model *model;
    struct tokenizer *tokenizer;
    pare_prune_options options; /* with their defaults */
    bool is_puzzle;
    enum refit refit;
    bool augments;           /* the calibration rows, with text that the model writes */
    const struct exam *exam; /* may be NULL */
    const pare_reporter *reporter;
    struct comm *comm;
};

pare_status prune_model(const struct prune_request *request, pare_prune_result *result);

#endif
