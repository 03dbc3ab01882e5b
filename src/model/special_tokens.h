/* The tokens that begin and end a text. Three files may name them, and they often differ. */
#ifndef PARE_MODEL_SPECIAL_TOKENS_H
#define PARE_MODEL_SPECIAL_TOKENS_H

#include "model/model.h"
#include "text/tokenizer.h"

struct special_tokens {
    int32_t bos, eos;       /* the tokenizer's, else the configs'; NO_TOKEN if there is none */
    struct tokens stop_ids; /* every EOS that any of them names; to be freed on failure too */
};

pare_status special_tokens_read(struct special_tokens *special, const struct model *model,
                                const struct tokenizer *tokenizer);

#endif
