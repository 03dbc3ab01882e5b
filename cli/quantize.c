#include <string.h>
#include <strings.h>

#include "calibration_options.h"
#include "command.h"

static pare_quantize_options settings;

#define FIELD(name) offsetof(pare_quantize_options, name)
#define QFORMAT_CHOICES "nvfp4 w4a16_nvfp4 mxfp4 mxfp8 fp8 w8a8 int8 int4 q4_0 q4_k q6_k q8_0"

static const struct option options[] = {
    OUTPUT_OPTION(pare_quantize_options),
    {"qformat", "NAME", FIELD(qformat), OPTION_TEXT, .choices = QFORMAT_CHOICES " q4_k_m q5_k_m",
     .help = "nvfp4 (default), w4a16_nvfp4, fp8, mxfp4, int4, q4_k_m; list shows all"},
    {"effort", "LEVEL", FIELD(effort), OPTION_TEXT, .choices = EFFORT_CHOICES,
     .help = "fast, default or best; picks the algorithm"},
    {"algorithm", "STEPS", FIELD(algorithm), OPTION_TEXT,
     .help = "max for plain rounding, or steps joined by +, such as awq+mse+gptq"},
    {"to", "LAYOUT", FIELD(to), OPTION_TEXT, .choices = "modelopt compressed-tensors gguf",
     .help = "modelopt, compressed-tensors or gguf (default: one that runtimes load)"},
    {"for", "RUNTIME", FIELD(runtime), OPTION_TEXT, .choices = RUNTIME_CHOICES,
     .help = "vllm, trtllm, transformers or llama.cpp; picks the layout"},
    {"group-size", "N", FIELD(group_size), OPTION_COUNT,
     .help = "weights that share a scale in the INT4 formats (default 128)"},
    {"tensor-parallel", "N", FIELD(tensor_parallel), OPTION_COUNT,
     .help = "refuse a format whose groups N GPUs could not share"},
    {"layer-qformat", "GLOB=FMT", FIELD(layer_qformats), OPTION_LIST,
     .help = "another format for the layers that match, such as '*.0.*=fp8'; repeatable"},
    {"head-qformat", "NAME", FIELD(head_qformat), OPTION_TEXT, .choices = "none " QFORMAT_CHOICES,
     .help = "quantize the head too (default: none, except for llama.cpp's formats)"},
    {"embedding-qformat", "NAME", FIELD(embedding_qformat), OPTION_TEXT,
     .choices = "none " QFORMAT_CHOICES,
     .help = "the same for the embedding, and a head that is tied to it"},
    {"kv-cache-qformat", "NAME", FIELD(kv_cache_qformat), OPTION_TEXT,
     .choices = "none fp8 fp8_cast nvfp4 nvfp4_cast",
     .help = "fp8, fp8_cast, nvfp4, nvfp4_cast or none (default: as in the source)"},
    {"target-bits", "X", FIELD(target_bits), OPTION_NUMBER,
     .help = "widen the layers that matter most, up to this mean for the selected ones"},
    {"target-size", "SIZE", FIELD(target_bytes), OPTION_BYTES,
     .help = "the same, up to this size of the whole model, such as 5GB"},
    {"candidates", "NAME", FIELD(candidates), OPTION_LIST,
     .help = "a qformat that a target may choose, besides dense; repeatable"},
    CALIBRATION_OPTIONS(pare_quantize_options, calibration),
    {"include", "GLOB", FIELD(include), OPTION_LIST,
     .help = "quantize only the layers that match, such as '*.mlp.*'; repeatable"},
    {"exclude", "GLOB", FIELD(exclude), OPTION_LIST,
     .help = "leave the layers that match unquantized; repeatable"},
    SHARD_OPTION(pare_quantize_options),
    {"no-verify", NULL, FIELD(no_verify), OPTION_FLAG,
     .help = "skip the comparison with the source on held-out rows"},
    {"keep-latents", NULL, FIELD(keep_latents), OPTION_FLAG,
     .help = "store the weights as they were just before rounding, for training"},
    {"no-rounding", NULL, FIELD(no_rounding), OPTION_FLAG,
     .help = "write a dense model, with only the algorithm's folds applied"},
    {"dry-run", NULL, FIELD(dry_run), OPTION_FLAG,
     .help = "print the expected memory, disk and time, and stop"},
    {0},
};

static json_t *describe_plan(const pare_quantize_result *result) {
    return json_pack(
        "{so ss ss ss sI sI s{sI sI sI sf}}", "output", json_path(settings.output), "qformat",
        result->qformat, "algorithm", result->algorithm, "layout", result->layout, "source_bytes",
        (json_int_t)result->source_bytes, "quantized_layers", (json_int_t)result->quantized_layers,
        "expected", "memory_bytes", (json_int_t)result->expected_memory_bytes, "disk_bytes",
        (json_int_t)result->expected_disk_bytes, "output_bytes",
        (json_int_t)result->expected_output_bytes, "seconds", result->expected_seconds);
}

static json_t *describe(const pare_quantize_result *result) {
    if (settings.dry_run)
        return describe_plan(result);
    json_t *object = merged(
        describe_plan(result),
        json_pack("{sI sI sf s{sI sI} sI sf}", "bytes", (json_int_t)result->bytes, "parameters",
                  (json_int_t)result->parameters, "bits_per_weight", result->bits_per_weight,
                  "calibration", "rows", (json_int_t)result->calibration_rows, "tokens",
                  (json_int_t)result->calibration_tokens, "resumed_blocks",
                  (json_int_t)result->resumed_blocks, "seconds", result->seconds));
    if (!result->verified_tokens)
        return object;
    return merged(object, json_pack("{sf sf sb sI}", "kl", result->kl, "top1_agreement",
                                    result->top1_agreement, "collapsed", result->collapsed,
                                    "verified_tokens", (json_int_t)result->verified_tokens));
}

static void print_summary(const pare_quantize_result *result) {
    print_field("output", "%s", settings.output);
    const char *others = settings.layer_qformats.count ? " and others" : "";
    if (settings.target_bits > 0 || settings.target_bytes)
        others = " or wider";
    print_field("format", "%s%s in %zu layers, by %s", result->qformat, others,
                result->quantized_layers, result->algorithm);
    print_layout(result->layout);
    if (settings.dry_run) {
        print_field("expected size", "%s",
                    format_amount((double)result->expected_output_bytes, "B").text);
        print_field("expected memory", "%s",
                    format_amount((double)result->expected_memory_bytes, "B").text);
        print_field("expected time", "%s", format_duration(result->expected_seconds).text);
        return;
    }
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

static json_t *describe_formats(void) {
    json_t *formats = json_array();
    pare_qformat qformat;
    for (size_t i = 0; pare_qformat_at(i, &qformat); i++)
        formats = appended(formats, json_pack("{ss sb ss}", "name", qformat.name, "is_preset",
                                              qformat.is_preset, "meaning", qformat.meaning));
    return json_pack("{so}", "qformats", formats);
}

static enum exit_status print_formats(void) {
    pare_qformat qformat;
    bool among_presets = false;
    puts("Formats:");
    for (size_t i = 0; pare_qformat_at(i, &qformat); i++) {
        if (qformat.is_preset && !among_presets)
            puts("\nPresets and other names:");
        among_presets = qformat.is_preset;
        printf("  %-32s %s\n", qformat.name, qformat.meaning);
    }
    return EXIT_DONE;
}

static bool list_formats(const struct invocation *call, enum exit_status *status) {
    const char *name = settings.qformat;
    if (!name || (strcasecmp(name, "list") != 0 && strcmp(name, "?") != 0))
        return false;
    *status = call->json ? print_json(describe_formats()) : print_formats();
    return true;
}

static pare_status check(struct invocation *call) {
    settings.overwrite = call->overwrite;
    settings.seed = call->seed;
    return pare_quantize_check(&settings);
}

static enum exit_status run(struct invocation *call) {
    pare_quantize_result result;
    CHECK(check(call));
    CHECK(pare_model_open_tensors(&call->model, call->context, call->model_name));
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
    .answer = list_formats,
    .shares_work = true,
};
