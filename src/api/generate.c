#include <float.h>
#include <string.h>

#include "api/handles.h"
#include "model/generation.h"
#include "model/special_tokens.h"
#include "model/walker.h"

#define DEFAULT_MAX_TOKENS 128

struct owned_generation {
    pare_generation result;
    pare_completion *results;
    struct completion *completions;
    char **texts;
    struct rows prompts;
    struct special_tokens special;
    struct tokens sequence;
    /* While it runs: */
    const pare_generate_options *options;
    const struct tokenizer *tokenizer;
    size_t max_tokens;
    size_t *streamed; /* bytes of each text */
};

static pare_status encode_prompt(struct owned_generation *owned, struct tokenizer *tokenizer,
                                 const char *prompt) {
    struct tokens *ids = &owned->sequence;
    ids->count = 0;
    TRY(error_within(tokenizer_encode(tokenizer, ids, prompt, strlen(prompt), true), "prompt %zu",
                     owned->prompts.count + 1));
    if (!ids->count && owned->special.bos != NO_TOKEN)
        TRY(tokens_append(ids, &owned->special.bos, 1));
    if (!ids->count)
        return fail(PARE_BAD_OPTION,
                    "a prompt is empty, and the model has no BOS token to start from");
    return rows_append(&owned->prompts, ids->ids, ids->count);
}

/* Decoded after its prompt, since some tokenizers drop a space at the start of a text. */
static pare_status decode_completion(struct owned_generation *owned, size_t index) {
    const struct tokenizer *tokenizer = owned->tokenizer;
    const struct completion *completion = &owned->completions[index];
    struct tokens *ids = &owned->sequence;
    size_t prompt_length = row_length(&owned->prompts, index), prompt_size, size;
    ids->count = 0;
    TRY(tokens_append(ids, owned->prompts.tokens.ids + row_start(&owned->prompts, index),
                      prompt_length));
    TRY(tokens_append(ids, completion->tokens.ids, completion->tokens.count - completion->stopped));
    char *prompt, **text = &owned->texts[index];
    mem_free(*text);
    *text = NULL;
    TRY(tokenizer_decode(tokenizer, text, &size, ids->ids, ids->count, true));
    TRY(tokenizer_decode(tokenizer, &prompt, &prompt_size, ids->ids, prompt_length, true));
    size_t shared = 0;
    while (shared < size_min(prompt_size, size) && prompt[shared] == (*text)[shared])
        shared++;
    mem_free(prompt);
    while (shared && ((*text)[shared] & 0xC0) == 0x80)
        shared--;
    owned->results[index] = (pare_completion){*text + shared,
                                              size - shared,
                                              {completion->tokens.ids, completion->tokens.count},
                                              completion->stopped};
    return PARE_OK;
}

static pare_status stream_text(void *user, size_t index) {
    static const char replacement[3] = {'\xEF', '\xBF', '\xBD'};
    struct owned_generation *owned = user;
    TRY(decode_completion(owned, index));
    const pare_completion *so_far = &owned->results[index];
    size_t size = so_far->text_size, *streamed = &owned->streamed[index];
    /* A character may be waiting for its other bytes. */
    bool goes_on = !so_far->stopped && so_far->tokens.count < owned->max_tokens;
    while (goes_on && size >= 3 && memcmp(so_far->text + size - 3, replacement, 3) == 0)
        size -= 3;
    if (size > *streamed) {
        owned->options->stream(owned->options->user, index, so_far->text + *streamed,
                               size - *streamed);
        *streamed = size;
    }
    return PARE_OK;
}

static pare_status run(struct owned_generation *owned, pare_model *model,
                       const pare_generate_options *options) {
    size_t count = options->prompts.count;
    TRY(ALLOC(owned->results, count));
    TRY(ALLOC(owned->completions, count));
    TRY(ALLOC(owned->texts, count));
    TRY(ALLOC(owned->streamed, count));
    owned->result = (pare_generation){.completions = owned->results, .count = count};
    TRY(need_tokenizer(model));
    owned->options = options;
    owned->tokenizer = model->tokenizer;
    owned->max_tokens = options->max_tokens ? options->max_tokens : DEFAULT_MAX_TOKENS;
    TRY(special_tokens_read(&owned->special, model->model, model->tokenizer));
    for (size_t i = 0; i < count; i++)
        TRY(encode_prompt(owned, model->tokenizer, options->prompts.items[i]));
    struct generation generation = {
        .model = model->model,
        .prompts = &owned->prompts,
        .max_tokens = owned->max_tokens,
        .temperature = (float)options->temperature,
        .seed = options->seed,
        .stop_ids = options->ignore_eos ? &(struct tokens){0} : &owned->special.stop_ids,
        .task = "generating",
        .reporter = &model->context->reporter,
        .on_token = options->stream ? stream_text : NULL,
        .user = owned,
    };
    TRY(generate(&generation, owned->completions, &owned->result.seconds));
    for (size_t i = 0; i < count; i++) {
        TRY(decode_completion(owned, i));
        owned->result.tokens += owned->completions[i].tokens.count;
    }
    return PARE_OK;
}

pare_status pare_generate(pare_model *model, const pare_generate_options *options,
                          pare_generation **generation) {
    *generation = NULL;
    if (!options->prompts.count)
        return fail(PARE_BAD_OPTION, "no prompt was given");
    if (!(options->temperature >= 0 && options->temperature <= FLT_MAX))
        return fail(PARE_BAD_OPTION, "temperature must be a finite number, 0 or more");
    TRY(check_range("max-tokens", options->max_tokens, 1, MAX_SEQUENCE_LENGTH));
    struct owned_generation *owned;
    TRY(ALLOC(owned, 1));
    pare_status status = run(owned, model, options);
    if (status == PARE_OK)
        *generation = &owned->result;
    else
        pare_generation_free(&owned->result);
    return status;
}

void pare_generation_free(pare_generation *generation) {
    struct owned_generation *owned = (struct owned_generation *)generation;
    if (!owned)
        return;
    for (size_t i = 0; i < generation->count; i++) {
        tokens_free(&owned->completions[i].tokens);
        mem_free(owned->texts[i]);
    }
    mem_free(owned->results);
    mem_free(owned->completions);
    mem_free(owned->texts);
    mem_free(owned->streamed);
    rows_free(&owned->prompts);
    tokens_free(&owned->special.stop_ids);
    tokens_free(&owned->sequence);
    mem_free(owned);
}
