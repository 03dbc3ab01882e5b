#include "model/draft.h"

#include "base/random.h"

int32_t random_token(const struct model *model, const struct tokenizer *tokenizer, uint64_t seed,
                     size_t index) {
    size_t choices = size_min(tokenizer_size(tokenizer), model->vocabulary);
    return (int32_t)(random_bits(seed, UINT64_MAX, index) % choices);
}

pare_status draft_write(struct draft *draft, struct generation generation) {
    TRY(ALLOC(draft->completions, draft->prompts.count));
    generation.prompts = &draft->prompts;
    generation.temperature = 1;
    double seconds;
    return generate(&generation, draft->completions, &seconds);
}

pare_status draft_copy(const struct draft *draft, size_t index, size_t count, struct rows *texts) {
    const struct rows *prompts = &draft->prompts;
    TRY(rows_append(texts, prompts->tokens.ids + row_start(prompts, index),
                    row_length(prompts, index)));
    TRY(tokens_append(&texts->tokens, draft->completions[index].tokens.ids, count));
    texts->ends[texts->count - 1] += count;
    return PARE_OK;
}

void draft_free(struct draft *draft) {
    for (size_t i = 0; draft->completions && i < draft->prompts.count; i++)
        tokens_free(&draft->completions[i].tokens);
    mem_free(draft->completions);
    rows_free(&draft->prompts);
    *draft = (struct draft){0};
}
