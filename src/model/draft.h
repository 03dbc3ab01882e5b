/* Text that a model writes for its own use: prompts, and what it adds to each. */
#ifndef PARE_MODEL_DRAFT_H
#define PARE_MODEL_DRAFT_H

#include "model/generation.h"
#include "text/tokenizer.h"

/* Zeroed, it is ready for its prompts. */
struct draft {
    struct rows prompts;
    struct completion *completions;
};

/* Draw number `index`, with all tokens alike. It takes the model to subjects that it would seldom
 * choose. */
int32_t random_token(const struct model *model, const struct tokenizer *tokenizer, uint64_t seed,
                     size_t index);

/* Continues the draft's prompts with the model's own distribution, in place of the prompts and the
 * temperature of `generation`. */
pare_status draft_write(struct draft *draft, struct generation generation);

/* Appends a row: a prompt and the first `count` tokens of its completion. */
pare_status draft_copy(const struct draft *draft, size_t index, size_t count, struct rows *texts);

void draft_free(struct draft *draft);

#endif
