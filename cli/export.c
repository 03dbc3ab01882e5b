#include "command.h"

static pare_export_options settings;

#define FIELD(name) offsetof(pare_export_options, name)

static const struct option options[] = {
    OUTPUT_OPTION(pare_export_options),
    {"to", "LAYOUT", FIELD(to), OPTION_TEXT,
     .choices = "dense modelopt compressed-tensors gguf auto",
     .help = "dense (decoded), modelopt, compressed-tensors, gguf, or auto by format"},
    {"for", "RUNTIME", FIELD(runtime), OPTION_TEXT, .choices = RUNTIME_CHOICES,
     .help = "in place of --to: vllm, trtllm, transformers or llama.cpp"},
    {"dtype", "NAME", FIELD(dtype), OPTION_TEXT, .choices = "bf16 f16 f32",
     .help = "bf16, f16 or f32 (default: the model's own)"},
    SHARD_OPTION(pare_export_options),
    {0},
};

static pare_status check(struct invocation *call) {
    settings.overwrite = call->overwrite;
    return pare_export_check(&settings);
}

static enum exit_status run(struct invocation *call) {
    pare_export_result result;
    CHECK(check(call));
    CHECK(pare_model_open_tensors(&call->model, call->context, call->model_name));
    catch_interrupts();
    CHECK(pare_export(call->model, &settings, &result));
    if (call->json)
        return print_json(json_pack("{so ss sI}", "output", json_path(settings.output), "to",
                                    result.layout, "bytes", (json_int_t)result.bytes));
    print_field("output", "%s", settings.output);
    print_layout(result.layout);
    print_field("size", "%s", format_amount((double)result.bytes, "B").text);
    return EXIT_DONE;
}

const struct command export_command = {
    "export",
    "Write a model in another layout",
    "pare export out -o dense --to dense",
    options,
    &settings,
    .run = run,
    .check = check,
    .runs_no_model = true,
};
