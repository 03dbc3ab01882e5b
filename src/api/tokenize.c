#include "api/handles.h"
#include "checkpoint/companions.h"
#include "text/records.h"

struct pare_tokenizer {
    struct tokenizer *tokenizer;
    struct tokens tokens;
    char *text;
};

pare_status pare_tokenizer_open(pare_tokenizer **opened, pare_context *context, const char *name) {
    struct model_location location;
    pare_tokenizer *tokenizer;
    *opened = NULL;
    TRY(hub_locate(&location, name, HUB_WITHOUT_WEIGHTS, NULL, &context->reporter));
    TRY(ALLOC(tokenizer, 1));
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

static pare_status tokenize_records(struct record_reader *reader, bool special_tokens,
                                    pare_record_callback *callback, void *user) {
    for (;;) {
        bool found;
        TRY(records_next(reader, &found));
        if (!found)
            return PARE_OK;
        TRY(records_encode(reader, special_tokens));
        if (!callback(user, (pare_tokens){reader->tokens.ids, reader->tokens.count}))
            return fail(PARE_CANCELLED, "stopped while tokenizing");
    }
}

pare_status pare_tokenize_file(pare_tokenizer *tokenizer, const char *path, bool special_tokens,
                               pare_record_callback *callback, void *user) {
    struct record_reader reader = {.tokenizer = tokenizer->tokenizer};
    TRY(records_open(&reader, path, SPLIT_NOWHERE));
    pare_status status = tokenize_records(&reader, special_tokens, callback, user);
    records_close(&reader);
    return status;
}
