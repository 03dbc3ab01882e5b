#include <float.h>
#include <string.h>

#include "api/handles.h"
#include "base/utf8.h"
#include "model/generation.h"
#include "model/special_tokens.h"
#include "model/walker.h"
#include "text/chat_template.h"

#define DEFAULT_MAX_TOKENS 128

/* Streaming decodes only the latest tokens, after a few for context. Both places count from the
 * start of the prompt, and lie between characters. */
struct stream {
    size_t context, pending;
    size_t sent; /* bytes of the pending tokens' text */
};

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
    struct stream *streams;
    struct chat_template *chat_template;
    struct rendering rendering;
};

static pare_status add_turn(json_t *messages, const char *role, const char *content) {
    if (utf8_valid_prefix(content, strlen(content)) < strlen(content))
        return fail(PARE_BAD_INPUT, "the %s turn is not valid UTF-8", role);
    return json_push(messages, json_pack("{ss ss}", "role", role, "content", content));
}

static pare_status render_chat(struct owned_generation *owned, json_t *messages,
                               const char *prompt) {
    if (owned->options->system)
        TRY(add_turn(messages, "system", owned->options->system));
    TRY(add_turn(messages, "user", prompt));
    struct chat chat = {.messages = messages, .add_generation_prompt = true};
    return chat_template_render(owned->chat_template, &chat, &owned->rendering);
}

static pare_status encode_prompt(struct owned_generation *owned, struct tokenizer *tokenizer,
                                 const char *prompt) {
    if (!owned->options->chat)
        return tokenizer_encode(tokenizer, &owned->sequence, prompt, strlen(prompt), true);
    json_t *messages = json_array();
    pare_status status = render_chat(owned, messages, prompt);
    json_decref(messages);
    TRY(status);
    /* The template writes the BOS, if the model wants one. */
    return tokenizer_encode(tokenizer, &owned->sequence, owned->rendering.text,
                            owned->rendering.size, false);
}

static pare_status add_prompt(struct owned_generation *owned, struct tokenizer *tokenizer,
                              const char *prompt) {
    struct tokens *ids = &owned->sequence;
    ids->count = 0;
    TRY(error_within(encode_prompt(owned, tokenizer, prompt), "prompt %zu",
                     owned->prompts.count + 1));
    if (!ids->count && owned->special.bos != NO_TOKEN)
        TRY(tokens_append(ids, &owned->special.bos, 1));
    if (!ids->count)
        return fail(PARE_BAD_OPTION,
                    "a prompt is empty, and the model has no BOS token to start from");
    return rows_append(&owned->prompts, ids->ids, ids->count);
}

/* Gives results[index] the text of the tokens from `first` on. They are decoded after those from
 * `context` on, since some tokenizers drop a space at the start of a text. */
static pare_status decode_tail(struct owned_generation *owned, size_t index, size_t context,
                               size_t first) {
    const struct completion *completion = &owned->completions[index];
    const int32_t *prompt = owned->prompts.tokens.ids + row_start(&owned->prompts, index);
    size_t prompt_length = row_length(&owned->prompts, index), before_size, size;
    size_t in_prompt = size_min(context, prompt_length), in_completion = context - in_prompt;
    struct tokens *ids = &owned->sequence;
    ids->count = 0;
    TRY(tokens_append(ids, prompt + in_prompt, prompt_length - in_prompt));
    TRY(tokens_append(ids, completion->tokens.ids + in_completion,
                      completion->tokens.count - completion->stopped - in_completion));
    char *before, **text = &owned->texts[index];
    mem_free(*text);
    *text = NULL;
    TRY(tokenizer_decode(owned->tokenizer, text, &size, ids->ids, ids->count, true));
    TRY(tokenizer_decode(owned->tokenizer, &before, &before_size, ids->ids, first - context, true));
    size_t shared = 0;
    while (shared < size_min(before_size, size) && before[shared] == (*text)[shared])
        shared++;
    mem_free(before);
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
    struct stream *stream = &owned->streams[index];
    size_t prompt_length = row_length(&owned->prompts, index);
    stream->pending = size_max(stream->pending, prompt_length);
    TRY(decode_tail(owned, index, stream->context, stream->pending));
    const pare_completion *tail = &owned->results[index];
    size_t size = tail->text_size;
    /* A character may be waiting for its other bytes. */
    while (!owned->completions[index].ended && size >= 3 &&
           memcmp(tail->text + size - 3, replacement, 3) == 0)
        size -= 3;
    if (size > stream->sent) {
        owned->options->stream(owned->options->user, index, tail->text + stream->sent,
                               size - stream->sent);
        stream->sent = size;
    }
    if (size && size == tail->text_size)
        *stream = (struct stream){stream->pending, prompt_length + tail->tokens.count, 0};
    return PARE_OK;
}

static pare_status run(struct owned_generation *owned, pare_model *model,
                       const pare_generate_options *options) {
    size_t count = options->prompts.count;
    TRY(ALLOC(owned->results, count));
    TRY(ALLOC(owned->completions, count));
    TRY(ALLOC(owned->texts, count));
    TRY(ALLOC(owned->streams, count));
    owned->result = (pare_generation){.completions = owned->results, .count = count};
    TRY(need_tokenizer(model));
    owned->options = options;
    owned->tokenizer = model->tokenizer;
    if (options->chat)
        TRY(tokenizer_open_template(&owned->chat_template, model->tokenizer));
    TRY(special_tokens_read(&owned->special, model->model, model->tokenizer));
    for (size_t i = 0; i < count; i++)
        TRY(add_prompt(owned, model->tokenizer, options->prompts.items[i]));
    struct generation generation = {
        .model = model->model,
        .prompts = &owned->prompts,
        .max_tokens = options->max_tokens ? options->max_tokens : DEFAULT_MAX_TOKENS,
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
        TRY(decode_tail(owned, i, 0, row_length(&owned->prompts, i)));
        owned->result.tokens += owned->completions[i].tokens.count;
    }
    return PARE_OK;
}

pare_status pare_generate(pare_model *model, const pare_generate_options *options,
                          pare_generation **generation) {
    *generation = NULL;
    if (!options->prompts.count)
        return fail(PARE_BAD_OPTION, "no prompt was given");
    if (options->system && !options->chat)
        return fail(PARE_BAD_OPTION, "--system gives the first turn of a chat; add --chat");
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
    mem_free(owned->streams);
    chat_template_close(owned->chat_template);
    rendering_free(&owned->rendering);
    rows_free(&owned->prompts);
    tokens_free(&owned->special.stop_ids);
    tokens_free(&owned->sequence);
    mem_free(owned);
}
