/* Making a logit cache, from the user's options to the published folder. */
#ifndef PARE_TRAIN_LOGIT_DUMP_H
#define PARE_TRAIN_LOGIT_DUMP_H

#include "comm/ranks.h"
#include "model/model.h"
#include "pare/logits.h"
#include "text/tokenizer.h"

struct dump_request {
    struct model *teacher;
    struct tokenizer *tokenizer;
    /* Checked, and with their defaults filled in. `top_k` is 0 with draws, and else no more than
     * the vocabulary. */
    pare_logits_options options;
    const pare_reporter *reporter;
    struct comm *comm;
};

/* Whether `output` may be a finished cache, which only dump_logits can tell from another. */
bool dump_may_be_finished(const char *output);

pare_status dump_logits(const struct dump_request *request, pare_logits_result *result);

#endif
