#include <string.h>

#include "command.h"

static struct settings {
    const char *task, *against;
    pare_perplexity_options perplexity;
} settings;

#define FIELD(name) offsetof(struct settings, name)

static const struct option options[] = {
    {"task", "NAME", FIELD(task), OPTION_TEXT, .help = "ppl, for perplexity (the default)"},
    {"data", "FILE", FIELD(perplexity.data), OPTION_INPUT, true,
     .help = "text, or JSONL with a text field"},
    {"against", "MODEL", FIELD(against), OPTION_MODEL,
     .help = "also measure KL and top-1 agreement against this model"},
    {"seq-length", "T", FIELD(perplexity.seq_length), OPTION_COUNT,
     .help = "tokens in a window (default 512)"},
    {"samples", "N", FIELD(perplexity.samples), OPTION_COUNT,
     .help = "score only the first N windows"},
    {0},
};

static json_t *describe(const pare_perplexity_result *result, const char *precision) {
    json_t *object = json_pack("{sf sI sI sI sf ss}", "perplexity", result->perplexity, "tokens",
                               (json_int_t)result->tokens, "windows", (json_int_t)result->windows,
                               "seq_length", (json_int_t)result->seq_length, "seconds",
                               result->seconds, "precision", precision);
    if (!settings.against)
        return object;
    return merged(object, json_pack("{sf sf sf}", "kl", result->kl, "top1_agreement",
                                    result->top1_agreement, "reference_perplexity",
                                    result->reference_perplexity));
}

static void print_summary(const pare_perplexity_result *result, const char *precision) {
    print_field("perplexity", "%.4f", result->perplexity);
    if (settings.against) {
        print_field("reference", "%.4f", result->reference_perplexity);
        print_field("KL", "%.4f", result->kl);
        print_field("top-1 agreement", "%.1f%%", 100 * result->top1_agreement);
    }
    print_field("tokens", "%zu, in %zu windows of %zu", result->tokens, result->windows,
                result->seq_length);
    print_field("precision", "%s", precision);
}

static enum exit_status run(struct invocation *call) {
    if (settings.task && strcmp(settings.task, "ppl") != 0) {
        print_error("there is no task '%s'; use ppl", settings.task);
        return EXIT_BAD_USAGE;
    }
    CHECK(pare_perplexity_check(&settings.perplexity));
    CHECK(open_model(call));
    if (settings.against)
        CHECK(pare_model_open(&call->reference, call->context, settings.against));
    settings.perplexity.against = call->reference;
    pare_perplexity_result result;
    CHECK(pare_perplexity(call->model, &settings.perplexity, &result));
    const char *precision = pare_context_describe(call->context).precision;
    if (call->json)
        return print_json(describe(&result, precision));
    print_summary(&result, precision);
    return EXIT_DONE;
}

const struct command eval_command = {
    "eval",
    "Measure a model's perplexity, and its distance from another",
    "pare eval out --task ppl --data wiki.test.raw --against HuggingFaceTB/SmolLM2-135M-Instruct",
    options,
    &settings,
    .run = run,
};
