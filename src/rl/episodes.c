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
    /* Rounded up, so that the leader has the first. */
    const struct mesh *mesh = episodes->mesh;
    size_t first = divide_up(episodes->prompts.count * mesh->replica, mesh->replicas);
    size_t end = divide_up(episodes->prompts.count * (mesh->replica + 1), mesh->replicas);
    how.chosen = episodes->own = (struct range){first, end - first};
    how.prompts = &episodes->prompts;
    how.copies = episodes->copies;
    how.max_tokens = episodes->max_tokens;
    how.log_probabilities = episodes->log_probabilities;
    pare_status status = first < end ? generate(&how, episodes->completions, &seconds) : PARE_OK;
    /* The ranks of a copy see the same logits. After any other failure, they may be waiting. */
    return status == PARE_OK || status == PARE_NOT_FINITE ? comm_agree(mesh->world, status)
                                                          : status;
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

static pare_status grade(struct episodes *episodes, struct range own,
                         const struct tokenizer *tokenizer, const struct reward *reward) {
    for (size_t i = own.first; i < own.first + own.count; i++)
        TRY(describe(episodes, i, tokenizer));
    return own.count ? reward_grade(episodes->rewards + own.first, &episodes->timeouts, reward,
                                    episodes->attempts + own.first, own.count)
                     : PARE_OK;
}

/* An episode as numbers. Its tokens follow, and then their log-probabilities. */
enum {
    REWARD,
    LENGTH,
    STOPPED,
    TOKENS
};

static void write_episode(double *numbers, const struct episodes *episodes, size_t index) {
    const struct completion *completion = &episodes->completions[index];
    numbers[REWARD] = episodes->rewards[index];
    numbers[LENGTH] = (double)completion->tokens.count;
    numbers[STOPPED] = completion->stopped;
    for (size_t i = 0; i < completion->tokens.count; i++) {
        numbers[TOKENS + i] = completion->tokens.ids[i];
        numbers[TOKENS + episodes->max_tokens + i] =
            episodes->log_probabilities[index * episodes->max_tokens + i];
    }
}

static pare_status read_episode(struct episodes *episodes, size_t index, const double *numbers) {
    struct completion *completion = &episodes->completions[index];
    episodes->rewards[index] = numbers[REWARD];
    completion->stopped = numbers[STOPPED] != 0;
    for (size_t i = completion->tokens.count; i < (size_t)numbers[LENGTH]; i++) {
        TRY(tokens_append(&completion->tokens, &(int32_t){(int32_t)numbers[TOKENS + i]}, 1));
        episodes->log_probabilities[index * episodes->max_tokens + i] =
            (float)numbers[TOKENS + episodes->max_tokens + i];
    }
    return PARE_OK;
}

/* By a sum, to which the other ranks give zeros. */
static pare_status share(struct episodes *episodes, struct range own) {
    const size_t each = TOKENS + 2 * episodes->max_tokens, last = episodes->count * each;
    double *numbers;
    TRY(ARENA_ALLOC(&episodes->arena, numbers, last + 1));
    for (size_t i = own.first; i < own.first + own.count; i++)
        write_episode(numbers + i * each, episodes, i);
    numbers[last] = (double)episodes->timeouts;
    TRY(comm_reduce(episodes->mesh->world, numbers, last + 1, REDUCE_SUM));
    episodes->timeouts = (size_t)numbers[last];
    for (size_t i = 0; i < episodes->count; i++)
        TRY(read_episode(episodes, i, numbers + i * each));
    return PARE_OK;
}

pare_status episodes_grade(struct episodes *episodes, const struct tokenizer *tokenizer,
                           const struct reward *reward) {
    const struct mesh *mesh = episodes->mesh;
    const struct range own = {episodes->own.first * episodes->copies,
                              comm_leads(mesh->tensor) ? episodes->own.count * episodes->copies
                                                       : 0};
    TRY(ARENA_ALLOC(&episodes->arena, episodes->attempts, episodes->count));
    TRY(ARENA_ALLOC(&episodes->arena, episodes->rewards, episodes->count));
    TRY(comm_agree(mesh->world, grade(episodes, own, tokenizer, reward)));
    if (mesh->world->size > 1)
        TRY(share(episodes, own));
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
