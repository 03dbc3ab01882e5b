#include "rl/episodes.h"

#include <math.h>

/* Squares and sums of such rewards stay finite, in F32 too. */
#define LARGEST_REWARD 1e12

pare_status episodes_add(struct episodes *episodes, const struct prompts *prompts,
                         const struct prompt *prompt) {
    if (!episodes->records && !(episodes->records = json_array()))
        return fail(PARE_NO_MEMORY, "out of memory for a prompt");
    return prompts_fetch(prompts, prompt, &episodes->prompts, episodes->records);
}

pare_status episodes_sample(struct episodes *episodes, struct generation how) {
    size_t count = episodes->prompts.count * episodes->copies;
    double seconds;
    TRY(ARENA_ALLOC(&episodes->arena, episodes->completions, count));
    TRY(ARENA_ALLOC(&episodes->arena, episodes->log_probabilities, count * episodes->max_tokens));
    episodes->count = count;
    how.prompts = &episodes->prompts;
    how.copies = episodes->copies;
    how.max_tokens = episodes->max_tokens;
    how.log_probabilities = episodes->log_probabilities;
    return generate(&how, episodes->completions, &seconds);
}

static pare_status describe(struct episodes *episodes, size_t index,
                            const struct tokenizer *tokenizer) {
    const struct completion *completion = &episodes->completions[index];
    const json_t *record = json_array_get(episodes->records, index / episodes->copies);
    char *text;
    size_t size;
    TRY(tokenizer_decode(tokenizer, &text, &size, completion->tokens.ids,
                         completion->tokens.count - completion->stopped, true));
    char *kept = arena_alloc(&episodes->arena, size + 1, 1);
    if (kept)
        episodes->attempts[index] =
            (struct attempt){{memcpy(kept, text, size), size}, completion->stopped,
                             json_field(record, "prompt"),     json_field(record, "answer"),
                             json_field(record, "row"),        &completion->tokens};
    mem_free(text);
    return kept ? PARE_OK : PARE_NO_MEMORY;
}

pare_status episodes_grade(struct episodes *episodes, const struct tokenizer *tokenizer,
                           const struct reward *reward) {
    TRY(ARENA_ALLOC(&episodes->arena, episodes->attempts, episodes->count));
    TRY(ARENA_ALLOC(&episodes->arena, episodes->rewards, episodes->count));
    for (size_t i = 0; i < episodes->count; i++)
        TRY(describe(episodes, i, tokenizer));
    TRY(reward_grade(episodes->rewards, &episodes->timeouts, reward, episodes->attempts,
                     episodes->count));
    for (size_t i = 0; i < episodes->count; i++)
        if (fabs(episodes->rewards[i]) > LARGEST_REWARD)
            return fail(PARE_BAD_INPUT, "a reward is %g, and the limit is %g", episodes->rewards[i],
                        LARGEST_REWARD);
    return PARE_OK;
}

void episodes_free(struct episodes *episodes) {
    for (size_t i = 0; i < episodes->count; i++)
        tokens_free(&episodes->completions[i].tokens);
    rows_free(&episodes->prompts);
    json_decref(episodes->records);
    arena_free(&episodes->arena);
}

void episodes_sum(struct episode_sums *sums, const struct episodes *episodes) {
    sums->count += (double)episodes->count;
    sums->timeouts += (double)episodes->timeouts;
    for (size_t i = 0; i < episodes->count; i++) {
        sums->reward += episodes->rewards[i];
        sums->length += (double)episode_length(episodes, i);
        sums->truncated += !episodes->completions[i].stopped;
    }
}
