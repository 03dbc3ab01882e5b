#include "command.h"

static struct settings {
    const char *data;
    bool special_tokens;
} settings;

#define FIELD(name) offsetof(struct settings, name)

static const struct option options[] = {
    {"data", "FILE", FIELD(data), OPTION_INPUT, true,
     .help = "documents or chats in JSON, or text, which is one record"},
    {"special-tokens", NULL, FIELD(special_tokens), OPTION_FLAG,
     .help = "add what the tokenizer puts around a text, such as a BOS"},
    {0},
};

/* Records are printed as they come, so memory does not follow the file. */
struct printer {
    bool json;
    size_t records, tokens;
};

static bool print_record(void *user, pare_tokens tokens) {
    struct printer *printer = user;
    if (printer->json)
        fputs(printer->records ? ", " : "{\"ids\": [", stdout);
    putchar('[');
    for (size_t i = 0; i < tokens.count; i++)
        printf(i ? ",%d" : "%d", tokens.ids[i]);
    fputs(printer->json ? "]" : "]\n", stdout);
    printer->records++;
    printer->tokens += tokens.count;
    return !ferror(stdout);
}

static enum exit_status run(struct invocation *call) {
    pare_tokenizer *tokenizer;
    struct printer printer = {.json = call->json};
    CHECK(pare_tokenizer_open(&tokenizer, call->context, call->model_name));
    pare_status status = pare_tokenize_file(tokenizer, settings.data, settings.special_tokens,
                                            print_record, &printer);
    pare_tokenizer_close(tokenizer);
    if (status == PARE_CANCELLED)
        return EXIT_DONE; /* stdout failed, which main reports */
    CHECK(status);
    if (call->json)
        printf("%s], \"records\": %zu, \"tokens\": %zu}\n", printer.records ? "" : "{\"ids\": [",
               printer.records, printer.tokens);
    return EXIT_DONE;
}

const struct command tokenize_command = {
    "tokenize",
    "Print the token ids of a data file, one JSON array a record",
    "pare tokenize HuggingFaceTB/SmolLM2-135M-Instruct --data c4_sample.jsonl",
    options,
    &settings,
    .run = run,
};
