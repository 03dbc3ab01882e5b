#include "command.h"

static pare_generate_options settings;

#define FIELD(name) offsetof(pare_generate_options, name)

static const struct option options[] = {
    {"prompt", "TEXT", FIELD(prompts), OPTION_LIST, true,
     .help = "the text to continue; repeat it for a batch"},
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

static enum exit_status run(struct invocation *call) {
    pare_generation *generation;
    settings.seed = call->seed;
    CHECK(open_model(call));
    CHECK(pare_generate(call->model, &settings, &generation));
    enum exit_status status = call->json ? print_json(describe(generation)) : EXIT_DONE;
    for (size_t i = 0; !call->json && i < generation->count; i++) {
        printf("%s%s", i ? "\n" : "", settings.prompts.items[i]);
        fwrite(generation->completions[i].text, 1, generation->completions[i].text_size, stdout);
        putchar('\n');
    }
    pare_generation_free(generation);
    return status;
}

const struct command generate_command = {
    "generate",
    "Continue one or more prompts",
    "pare generate out --prompt \"The three primary colors are\" --max-tokens 32",
    options,
    &settings,
    run,
};
