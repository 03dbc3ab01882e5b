#include <unistd.h>

#include "command.h"

static pare_generate_options settings;

#define FIELD(name) offsetof(pare_generate_options, name)

static const struct option options[] = {
    {"prompt", "TEXT", FIELD(prompts), OPTION_LIST, true,
     .help = "the text to continue; repeat it for a batch"},
    {"chat", NULL, FIELD(chat), OPTION_FLAG,
     .help = "answer each prompt as a user's turn, in the model's chat template"},
    {"system", "TEXT", FIELD(system), OPTION_TEXT, .help = "the system turn of each chat"},
    {"max-tokens", "N", FIELD(max_tokens), OPTION_COUNT, .help = "for each prompt (default 128)"},
    {"temperature", "T", FIELD(temperature), OPTION_NUMBER,
     .help = "0, the default, takes the likeliest token"},
    {"ignore-eos", NULL, FIELD(ignore_eos), OPTION_FLAG,
     .help = "go on past an end-of-sequence token"},
    {0},
};

static json_t *describe(const pare_generation *generation) {
    json_t *completions = json_array();
    for (size_t i = 0; i < generation->count; i++) {
        const pare_completion *completion = &generation->completions[i];
        completions =
            appended(completions, json_pack("{ss ss% so ss}", "prompt", settings.prompts.items[i],
                                            "text", completion->text, completion->text_size, "ids",
                                            json_tokens(completion->tokens), "finish_reason",
                                            completion->stopped ? "stop" : "length"));
    }
    return json_pack("{so sI sf}", "completions", completions, "tokens",
                     (json_int_t)generation->tokens, "tokens_per_second",
                     (double)generation->tokens / generation->seconds);
}

/* An answer stands alone; a continuation follows its prompt. */
static void print_lead(size_t prompt) {
    if (!settings.chat)
        fputs(settings.prompts.items[prompt], stdout);
}

static void print_piece(void *user, size_t prompt, const char *text, size_t size) {
    bool *started = user;
    if (!*started)
        print_lead(prompt);
    *started = true;
    fwrite(text, 1, size, stdout);
    fflush(stdout);
}

static void print_completions(const pare_generation *generation) {
    for (size_t i = 0; i < generation->count; i++) {
        if (generation->count > 1)
            printf("%s--- %zu ---\n", i ? "\n" : "", i + 1);
        print_lead(i);
        fwrite(generation->completions[i].text, 1, generation->completions[i].text_size, stdout);
        putchar('\n');
    }
}

static enum exit_status run(struct invocation *call) {
    static bool streamed;
    pare_generation *generation;
    settings.seed = call->seed;
    CHECK(open_model(call));
    if (!call->json && settings.prompts.count == 1 && isatty(STDOUT_FILENO)) {
        settings.stream = print_piece;
        settings.user = &streamed;
        terminal_hide_progress();
    }
    CHECK(pare_generate(call->model, &settings, &generation));
    enum exit_status status = EXIT_DONE;
    if (call->json)
        status = print_json(describe(generation));
    else if (streamed)
        putchar('\n');
    else
        print_completions(generation);
    pare_generation_free(generation);
    return status;
}

const struct command generate_command = {
    "generate",
    "Continue or answer one or more prompts",
    "pare generate out --prompt \"The three primary colors are\" --max-tokens 32",
    options,
    &settings,
    .run = run,
};
