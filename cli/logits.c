#include "command.h"
#include "data_options.h"

static pare_logits_options settings;

#define FIELD(name) offsetof(pare_logits_options, name)

static const struct option options[] = {
    OUTPUT_OPTION(pare_logits_options),
    DATA_OPTIONS(pare_logits_options, data),
    {"top-k", "K", FIELD(top_k), OPTION_COUNT,
     .help = "keep the K likeliest tokens of each position (default 16)"},
    {"top-p", "P", FIELD(top_p), OPTION_GIVEN_NUMBER,
     .help = "of those, keep only enough to reach this probability"},
    {"min-k", "N", FIELD(min_k), OPTION_COUNT, .help = "but at least N (default 1)"},
    {"draws", "N", FIELD(draws), OPTION_COUNT,
     .help = "keep N random draws, which are unbiased, in place of the likeliest"},
    {"temperature", "T", FIELD(temperature), OPTION_GIVEN_NUMBER,
     .help = "of the teacher's softmax (default 1)"},
    {0},
};

static double bytes_per_token(const pare_logits_result *result) {
    return (double)result->bytes / (double)result->tokens;
}

static json_t *describe(const pare_logits_result *result) {
    return json_pack("{so sI sI sI sI sf sI sf sf}", "output", json_path(settings.output), "rows",
                     (json_int_t)result->rows, "tokens", (json_int_t)result->tokens, "positions",
                     (json_int_t)result->positions, "bytes", (json_int_t)result->bytes,
                     "bytes_per_token", bytes_per_token(result), "top_k", (json_int_t)result->top_k,
                     "mean_tail", result->mean_tail, "seconds", result->seconds);
}

static void print_summary(const pare_logits_result *result) {
    print_field("output", "%s", settings.output);
    print_field("rows", "%zu, with %zu tokens, %zu of them targets", result->rows, result->tokens,
                result->positions);
    print_field("size", "%s, %.1f bytes a token", format_amount((double)result->bytes, "B").text,
                bytes_per_token(result));
    if (settings.draws)
        print_field("kept", "%zu draws for each target", settings.draws);
    else
        print_field("kept", "up to %zu tokens for each target, with %.1f%% of the probability",
                    result->top_k, 100 * (1 - result->mean_tail));
}

static pare_status check(struct invocation *call) {
    settings.overwrite = call->overwrite;
    settings.seed = call->seed;
    return pare_logits_check(&settings);
}

static enum exit_status run(struct invocation *call) {
    pare_logits_result result;
    CHECK(check(call));
    CHECK(open_model(call));
    catch_interrupts();
    CHECK(pare_logits(call->model, &settings, &result));
    if (call->json)
        return print_json(describe(&result));
    print_summary(&result);
    return EXIT_DONE;
}

const struct command logits_command = {
    "logits",
    "Store a teacher's predictions, to distil from later",
    "pare logits HuggingFaceTB/SmolLM2-135M-Instruct -o cache --data text.jsonl",
    options,
    &settings,
    .run = run,
    .check = check,
    .shares_work = true,
};
