#include "command.h"

static pare_quantize_options settings;

#define FIELD(name) offsetof(pare_quantize_options, name)

static const struct option options[] = {
    OUTPUT_OPTION(pare_quantize_options),
    {"qformat", "NAME", FIELD(qformat), OPTION_TEXT, .help = "nvfp4 (default), w4a16_nvfp4 or fp8"},
    {"algorithm", "NAME", FIELD(algorithm), OPTION_TEXT,
     .help = "max: scale by the largest magnitude, round to nearest"},
    {"effort", "LEVEL", FIELD(effort), OPTION_TEXT,
     .help = "fast, default or best; picks the algorithm, at present always max"},
    {"calib-data", "FILE", FIELD(calibration.data), OPTION_INPUT,
     .help = "text, or JSONL of texts or chats (default: the model writes its own)"},
    {"calib-size", "N", FIELD(calibration.size), OPTION_COUNT,
     .help = "rows to calibrate on (default 64)"},
    {"seq-length", "T", FIELD(calibration.seq_length), OPTION_COUNT,
     .help = "tokens in a row (default 512)"},
    {"calib-batch-size", "N", FIELD(calibration.batch_size), OPTION_COUNT,
     .help = "rows that run together; changes only speed and memory"},
    {"no-pack", NULL, FIELD(calibration.no_pack), OPTION_FLAG,
     .help = "one document a row, in place of one stream cut into rows"},
    {"include", "GLOB", FIELD(include), OPTION_LIST,
     .help = "quantize only the layers that match, such as '*.mlp.*'; repeatable"},
    {"exclude", "GLOB", FIELD(exclude), OPTION_LIST,
     .help = "leave the layers that match unquantized; repeatable"},
    SHARD_OPTION(pare_quantize_options),
    {"no-verify", NULL, FIELD(no_verify), OPTION_FLAG,
     .help = "skip the comparison with the source on held-out rows"},
    {0},
};

static json_t *describe(const pare_quantize_result *result) {
    json_t *object =
        json_pack("{so ss ss sI sI sI sf sI s{sI sI} sf}", "output", json_path(settings.output),
                  "qformat", result->qformat, "algorithm", result->algorithm, "bytes",
                  (json_int_t)result->bytes, "source_bytes", (json_int_t)result->source_bytes,
                  "parameters", (json_int_t)result->parameters, "bits_per_weight",
                  result->bits_per_weight, "quantized_layers", (json_int_t)result->quantized_layers,
                  "calibration", "rows", (json_int_t)result->calibration_rows, "tokens",
                  (json_int_t)result->calibration_tokens, "seconds", result->seconds);
    if (!result->verified_tokens)
        return object;
    return merged(object, json_pack("{sf sf sb sI}", "kl", result->kl, "top1_agreement",
                                    result->top1_agreement, "collapsed", result->collapsed,
                                    "verified_tokens", (json_int_t)result->verified_tokens));
}

static void print_summary(const pare_quantize_result *result) {
    print_field("output", "%s", settings.output);
    print_field("format", "%s in %zu layers, by %s", result->qformat, result->quantized_layers,
                result->algorithm);
    print_field("size", "%s, from %s", format_amount((double)result->bytes, "B").text,
                format_amount((double)result->source_bytes, "B").text);
    print_field("bits per weight", "%.2f, counting scales, embedding and head",
                result->bits_per_weight);
    if (!result->verified_tokens)
        return;
    print_field("KL from source", "%.4f, on %zu held-out tokens%s", result->kl,
                result->verified_tokens, result->collapsed ? ": COLLAPSED" : "");
    print_field("top-1 agreement", "%.1f%%", 100 * result->top1_agreement);
}

static pare_status check(struct invocation *call) {
    settings.overwrite = call->overwrite;
    settings.seed = call->seed;
    return pare_quantize_check(&settings);
}

static enum exit_status run(struct invocation *call) {
    pare_quantize_result result;
    CHECK(check(call));
    CHECK(open_model(call));
    catch_interrupts();
    CHECK(pare_quantize(call->model, &settings, &result));
    if (call->json)
        return print_json(describe(&result));
    print_summary(&result);
    return EXIT_DONE;
}

const struct command quantize_command = {
    "quantize",
    "Quantize a model, and check the result against it",
    "pare quantize HuggingFaceTB/SmolLM2-135M-Instruct -o out --qformat nvfp4",
    options,
    &settings,
    .run = run,
    .check = check,
};
