#include "api/handles.h"
#include "base/report.h"
#include "checkpoint/companions.h"
#include "store/destination.h"
#include "text/dataset/megatron.h"
#include "text/records.h"

struct pare_tokenizer {
    struct tokenizer *tokenizer;
    struct tokens tokens;
    char *text;
    pare_reporter reporter; /* a copy, as a tokenizer may outlive its context */
};

pare_status pare_tokenizer_open(pare_tokenizer **opened, pare_context *context, const char *name) {
    struct model_location location;
    pare_tokenizer *tokenizer;
    *opened = NULL;
    TRY(hub_locate(&location, name, HUB_WITHOUT_WEIGHTS, NULL, &context->reporter));
    TRY(ALLOC(tokenizer, 1));
    tokenizer->reporter = context->reporter;
    pare_status status =
        open_model_tokenizer(&tokenizer->tokenizer, location.folder, context->backend->threads);
    if (status == PARE_OK)
        *opened = tokenizer;
    else
        pare_tokenizer_close(tokenizer);
    return status;
}

void pare_tokenizer_close(pare_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    if (tokenizer->tokenizer)
        tokenizer_close(tokenizer->tokenizer);
    tokens_free(&tokenizer->tokens);
    mem_free(tokenizer->text);
    mem_free(tokenizer);
}

pare_status pare_tokenize(pare_tokenizer *tokenizer, const char *text, size_t size,
                          bool special_tokens, pare_tokens *tokens) {
    tokenizer->tokens.count = 0;
    TRY(tokenizer_encode(tokenizer->tokenizer, &tokenizer->tokens, text, size, special_tokens));
    *tokens = (pare_tokens){tokenizer->tokens.ids, tokenizer->tokens.count};
    return PARE_OK;
}

pare_status pare_detokenize(pare_tokenizer *tokenizer, pare_tokens tokens, const char **text,
                            size_t *size) {
    mem_free(tokenizer->text);
    tokenizer->text = NULL;
    TRY(tokenizer_decode(tokenizer->tokenizer, &tokenizer->text, size, tokens.ids, tokens.count,
                         false));
    *text = tokenizer->text;
    return PARE_OK;
}

struct tokenizing {
    const pare_tokenize_options *options;
    const pare_reporter *reporter;
    struct record_reader reader;
    struct megatron_writer *writer;
    size_t chats, tokens;
};

static pare_status open_output(struct tokenizing *run) {
    const pare_tokenize_options *options = run->options;
    char prefix[PATH_MAX], path[PATH_MAX];
    const char *end = options->output + strlen(options->output);
    if (!*basename(options->output))
        return fail(PARE_BAD_OPTION, "the output must be a prefix for two files, such as data/web");
    if (has_extension(options->output, "bin") || has_extension(options->output, "idx"))
        end = data_ending(options->output);
    TRY(path_format(prefix, "%.*s", (int)(end - options->output), options->output));
    for (size_t i = 0; i < 2; i++) {
        TRY(path_format(path, "%s.%s", prefix, i ? "idx" : "bin"));
        TRY(destination_check_inputs(path, &options->data, 1));
    }
    return megatron_create(&run->writer, prefix, tokenizer_size(run->reader.tokenizer),
                           options->overwrite);
}

static pare_status pass_record(struct tokenizing *run) {
    const pare_tokenize_options *options = run->options;
    struct tokens *tokens = &run->reader.tokens;
    int32_t eos = tokenizer_eos(run->reader.tokenizer);
    TRY(records_encode(&run->reader, options->special_tokens));
    if (options->append_eod && tokens->count && tokens->ids[tokens->count - 1] != eos)
        TRY(tokens_append(tokens, &eos, 1));
    run->chats += run->reader.is_chat;
    run->tokens += tokens->count;
    if (run->writer) {
        TRY(megatron_add(run->writer, tokens));
        TRY(report_progress(run->reporter, "tokenizing", "tokens", run->tokens, 0));
    }
    if (options->callback &&
        !options->callback(options->user, (pare_tokens){tokens->ids, tokens->count}))
        return fail(PARE_CANCELLED, "stopped while tokenizing");
    return PARE_OK;
}

static pare_status tokenize_records(struct tokenizing *run) {
    const pare_tokenize_options *options = run->options;
    struct data_query query = {options->data, options->text_field, splits_to_learn, run->reporter};
    if (!options->data)
        return fail(PARE_BAD_OPTION, "no data was named");
    if (options->append_eod && tokenizer_eos(run->reader.tokenizer) == NO_TOKEN)
        return fail(PARE_BAD_INPUT, "append-eod needs an EOS, but the tokenizer names none");
    TRY(records_open(&run->reader, &query, options->output ? SPLIT_AT_BLANK_LINES : SPLIT_NOWHERE));
    if (options->output)
        TRY(open_output(run));
    for (bool found = true; found;) {
        TRY(records_next(&run->reader, &found));
        if (found)
            TRY(pass_record(run));
    }
    records_report_end(&run->reader, run->reporter);
    if (run->writer && !run->tokens)
        return fail(PARE_BAD_INPUT, "%s holds no text", options->data);
    if (run->writer && run->chats)
        report(run->reporter, PARE_WARNING,
               "Megatron's files do not mark answers, so training will learn all of the %zu chat%s",
               COUNTED(run->chats));
    return run->writer ? megatron_publish(run->writer) : PARE_OK;
}

pare_status pare_tokenize_data(pare_tokenizer *tokenizer, const pare_tokenize_options *options) {
    struct tokenizing run = {options, &tokenizer->reporter,
                             .reader = {.tokenizer = tokenizer->tokenizer}};
    pare_status status = tokenize_records(&run);
    megatron_close(run.writer);
    records_close(&run.reader);
    return status;
}

pare_status pare_tokenize_file(pare_tokenizer *tokenizer, const char *path, bool special_tokens,
                               pare_record_callback *callback, void *user) {
    return pare_tokenize_data(tokenizer,
                              &(pare_tokenize_options){path, .special_tokens = special_tokens,
                                                       .callback = callback, .user = user});
}
