#include "command.h"
#include "data_options.h"
#include "training_options.h"

static struct settings {
    pare_train_options train;
    const char *teacher;
} settings;

#define FIELD(name) offsetof(struct settings, train.name)

static const struct option options[] = {
    OUTPUT_OPTION(pare_train_options),
    DATA_OPTIONS(pare_train_options, data),
    {"teacher", "MODEL", offsetof(struct settings, teacher), OPTION_MODEL,
     .help = "distill from this model"},
    {"logits", "CACHE", FIELD(logits), OPTION_INPUT,
     .help = "distill from what pare logits stored"},
    {"temperature", "T", FIELD(temperature), OPTION_GIVEN_NUMBER,
     .help = "of distillation (default 1)"},
    {"ce-weight", "W", FIELD(ce_weight), OPTION_NUMBER,
     .help = "the share of cross-entropy in a distillation loss (default 0)"},
    {"steps", "N", FIELD(steps), OPTION_GIVEN_AMOUNT, .help = "default: enough for the epochs"},
    {"epochs", "N", FIELD(epochs), OPTION_COUNT, .help = "passes over the data (default 1)"},
    {"batch-size", "B", FIELD(batch_size), OPTION_COUNT,
     .help = "rows in a step (default: 512 tokens' worth, and more in a long run)"},
    {"micro-batch-size", "b", FIELD(micro_batch_size), OPTION_COUNT,
     .help = "rows that run together; changes speed, memory and rounding"},
    {"no-shuffle", NULL, FIELD(no_shuffle), OPTION_FLAG, .help = "take the rows in order"},
    OPTIMIZER_OPTIONS(pare_train_options),
    {"schedule", "NAME", FIELD(optimizer.schedule), OPTION_TEXT,
     .choices = "cosine linear constant", .help = "cosine (default), linear or constant"},
    {"warmup-steps", "N", FIELD(optimizer.warmup_steps), OPTION_GIVEN_AMOUNT,
     .help = "default: 5% of the steps"},
    {"beta2", "X", FIELD(optimizer.beta2), OPTION_GIVEN_NUMBER, .help = "default 0.95"},
    SELECTION_OPTIONS(pare_train_options),
    {"balance-weight", "X", FIELD(balance_weight), OPTION_GIVEN_NUMBER,
     .help = "train the routers too, with this much of a balancing loss"},
    {"learn-scales", NULL, FIELD(learn_scales), OPTION_FLAG,
     .help = "train the block scales of quantized weights too"},
    {"scale-lr", "X", FIELD(scale_lr), OPTION_GIVEN_NUMBER,
     .help = "for their base-2 logarithms (default 0.003)"},
    FP8_OPTIONS(pare_train_options),
    PARALLEL_OPTIONS(pare_train_options),
    CHECKPOINT_OPTIONS(pare_train_options),
    {"keep-latents", NULL, FIELD(keep_latents), OPTION_FLAG,
     .help = "store the unrounded weights too, for later training"},
    SHARD_OPTION(pare_train_options),
    {"dry-run", NULL, FIELD(dry_run), OPTION_FLAG,
     .help = "read the data, print the steps and the expected memory and time, and stop"},
    {0},
};

static json_t *describe_score(const pare_training *result, pare_checkpoint_score score) {
    return json_pack("{sI sf so*}", "step", (json_int_t)score.step, "loss", score.loss, "kl",
                     result->has_kl ? json_real(score.kl) : NULL);
}

static json_t *describe_plan(const pare_training *result) {
    return json_pack("{so ss sI sf sI sI sf}", "output", json_path(settings.train.output), "method",
                     result->method, "steps", (json_int_t)result->planned_steps, "lr", result->lr,
                     "trainable_parameters", (json_int_t)result->trainable_parameters,
                     "memory_bytes", (json_int_t)result->memory_bytes, "expected_seconds",
                     result->expected_seconds);
}

static json_t *describe(const pare_training *result) {
    if (settings.train.dry_run)
        return describe_plan(result);
    json_t *losses = json_array(), *scores = json_array();
    for (size_t i = 0; losses && i < result->steps; i++)
        losses = appended(losses, json_real(result->losses[i]));
    for (size_t i = 0; scores && i < result->score_count; i++)
        scores = appended(scores, describe_score(result, result->scores[i]));
    json_t *object = json_pack(
        "{so ss sI so sf sI sI sI sf sf sI so sI}", "output", json_path(settings.train.output),
        "method", result->method, "steps", (json_int_t)result->steps, "losses", losses, "lr",
        result->lr, "trainable_parameters", (json_int_t)result->trainable_parameters, "tokens",
        (json_int_t)result->tokens, "resumed_from", (json_int_t)result->resumed_from, "seconds",
        result->seconds, "tokens_per_second", result->tokens_per_second, "memory_bytes",
        (json_int_t)result->memory_bytes, "held_out", scores, "kept_step",
        (json_int_t)result->kept_step);
    if (result->ranks > 1)
        object = merged(object, json_pack("{sI sI}", "ranks", (json_int_t)result->ranks,
                                          "sent_bytes", (json_int_t)result->sent_bytes));
    if (!result->merge_was_measured)
        return object;
    json_t *merge = merged(describe_score(result, result->merged),
                           json_pack("{sf}", "kl_from_adapter", result->merge_kl));
    return merged(object, json_pack("{so}", "merge", merge));
}

static void print_score(const pare_training *result, const char *label, pare_checkpoint_score score,
                        const char *remark) {
    if (result->has_kl)
        print_field(label, "loss %.4f, KL %.4f%s", score.loss, score.kl, remark);
    else
        print_field(label, "loss %.4f%s", score.loss, remark);
}

static void print_summary(const pare_training *result) {
    print_field("output", "%s", settings.train.output);
    print_field("method", "%s, on %s parameters", result->method,
                format_amount((double)result->trainable_parameters, "").text);
    if (settings.train.dry_run) {
        print_field("steps", "%zu, at an lr of %g", result->planned_steps, result->lr);
        if (!result->memory_bytes) /* the output is there already */
            return;
        print_field("expected memory", "%s", format_amount((double)result->memory_bytes, "B").text);
        print_field("expected time", "%s", format_duration(result->expected_seconds).text);
        return;
    }
    print_field("steps", "%zu, over %s tokens, at an lr of %g", result->steps,
                format_amount((double)result->tokens, "").text, result->lr);
    if (result->tokens_per_second > 0)
        print_field("speed", "%.0f tokens/s", result->tokens_per_second);
    for (size_t i = 0; i < result->score_count; i++) {
        pare_checkpoint_score score = result->scores[i];
        char label[32] = "held out, start";
        if (i)
            snprintf(label, sizeof label, "  step %zu", score.step);
        if (i == 0 || i + 1 == result->score_count || score.step == result->kept_step)
            print_score(result, label, score, score.step == result->kept_step ? " (kept)" : "");
    }
    if (!result->merge_was_measured)
        return;
    print_score(result, "  merged", result->merged, "");
    print_field("lost in merging", "KL %.4f from the model with its adapter", result->merge_kl);
}

static pare_status check(struct invocation *call) {
    settings.train.overwrite = call->overwrite;
    settings.train.seed = call->seed;
    return pare_train_check(&settings.train, settings.teacher);
}

static enum exit_status run(struct invocation *call) {
    CHECK(check(call));
    CHECK(open_model(call));
    if (settings.teacher)
        CHECK(pare_model_open(&call->reference, call->context, settings.teacher));
    settings.train.teacher = call->reference;
    catch_interrupts();
    pare_training *result;
    CHECK(pare_train(call->model, &settings.train, &result));
    enum exit_status status = EXIT_DONE;
    if (call->json)
        status = print_json(describe(result));
    else
        print_summary(result);
    pare_training_free(result);
    return status;
}

const struct command train_command = {
    .name = "train",
    .summary = "Fine-tune or distill a model, quantized or not",
    .example =
        "pare train out -o better --teacher HuggingFaceTB/SmolLM2-135M-Instruct --data text.jsonl",
    .options = options,
    .settings = &settings,
    .run = run,
    .check = check,
    .shares_work = true,
};
