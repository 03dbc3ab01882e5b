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
static pare_status decode_completion(struct owned_generation *owned,
                                     const struct tokenizer *tokenizer, size_t index) {
    const struct completion *completion = &owned->completions[index];
    struct tokens *ids = &owned->sequence;
    size_t prompt_length = row_length(&owned->prompts, index), prompt_size, size;
    ids->count = 0;
    TRY(tokens_append(ids, owned->prompts.tokens.ids + row_start(&owned->prompts, index),
                      prompt_length));
    TRY(tokens_append(ids, completion->tokens.ids, completion->tokens.count - completion->stopped));
    char *prompt, **text = &owned->texts[index];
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
    owned->result.tokens += completion->tokens.count;
    return PARE_OK;
}

static pare_status run(struct owned_generation *owned, pare_model *model,
                       const pare_generate_options *options) {
    size_t count = options->prompts.count;
    TRY(ALLOC(owned->results, count));
    TRY(ALLOC(owned->completions, count));
    TRY(ALLOC(owned->texts, count));
    owned->result = (pare_generation){.completions = owned->results, .count = count};
    TRY(need_tokenizer(model));
    TRY(special_tokens_read(&owned->special, model->model, model->tokenizer));
    for (size_t i = 0; i < count; i++)
        TRY(encode_prompt(owned, model->tokenizer, options->prompts.items[i]));
    struct generation generation = {
        .model = model->model,
        .prompts = &owned->prompts,
        .max_tokens = options->max_tokens ? options->max_tokens : DEFAULT_MAX_TOKENS,
        .temperature = (float)options->temperature,
        .seed = options->seed,
        .stop_ids = options->ignore_eos ? &(struct tokens){0} : &owned->special.stop_ids,
        .task = "generating",
        .reporter = &model->context->reporter,
    };
    TRY(generate(&generation, owned->completions, &owned->result.seconds));
    for (size_t i = 0; i < count; i++)
        TRY(decode_completion(owned, model->tokenizer, i));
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
    rows_free(&owned->prompts);
    tokens_free(&owned->special.stop_ids);
    tokens_free(&owned->sequence);
    mem_free(owned);
}
