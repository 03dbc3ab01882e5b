#include <math.h>
#include <string.h>

#include "command.h"

static struct settings {
    pare_task_options task;
    const char *against, *text_field;
    size_t seq_length;
    pare_number lower_bound;
    bool per_question;
} settings;

#define FIELD(name) offsetof(struct settings, name)

static const struct option options[] = {
    {"task", "NAME", FIELD(task.task), OPTION_TEXT, .choices = "ppl " TASK_CHOICES,
     .help = "ppl (the default), mmlu, hellaswag, arc, piqa, lambada or gsm8k"},
    {"data", "PATH", FIELD(task.data), OPTION_INPUT, true,
     .help = "files or a hub id: text for ppl, else the task's questions"},
    {"text-field", "NAME", FIELD(text_field), OPTION_TEXT, .help = "ppl: " TEXT_FIELD_HELP},
    {"samples", "N", FIELD(task.samples), OPTION_COUNT,
     .help = "only the first N windows or questions (mmlu: of each subject)"},
    {"against", "MODEL", FIELD(against), OPTION_MODEL,
     .help = "ppl: also measure KL and top-1 agreement against this model"},
    {"seq-length", "T", FIELD(seq_length), OPTION_COUNT,
     .help = "ppl: tokens in a window (default 512)"},
    {"fraction", "F", FIELD(task.fraction), OPTION_GIVEN_NUMBER,
     .help = "only this share of the questions (mmlu: of each subject)"},
    {"shots", "N", FIELD(task.shots), OPTION_GIVEN_AMOUNT,
     .help = "solved examples before each question (default 0; gsm8k: 5)"},
    {"shot-data", "PATH", FIELD(task.shot_data), OPTION_INPUT,
     .help = "where they come from (default: the dev or train file beside the data)"},
    {"lower-bound", "X", FIELD(lower_bound), OPTION_GIVEN_NUMBER,
     .help = "exit with 1 if the accuracy is under X, such as 0.38"},
    {"per-question", NULL, FIELD(per_question), OPTION_FLAG,
     .help = "also list the result of each question"},
    {0},
};

static bool wants_perplexity(void) {
    return !settings.task.task || strcmp(settings.task.task, "ppl") == 0;
}

static pare_perplexity_options perplexity_options(pare_model *reference) {
    return (pare_perplexity_options){settings.task.data, settings.seq_length, settings.task.samples,
                                     reference, settings.text_field};
}

static pare_status check(struct invocation *call) {
    const struct {
        const char *name;
        bool given;
    } flags[] = {
        {"against", settings.against != NULL},
        {"text-field", settings.text_field != NULL},
        {"seq-length", settings.seq_length != 0},
        {"fraction", settings.task.fraction.given},
        {"shots", wants_perplexity() ? settings.task.shots.given : settings.task.shots.value != 0},
        {"shot-data", settings.task.shot_data != NULL},
        {"lower-bound", settings.lower_bound.given},
        {"per-question", settings.per_question},
    };
    const char *task = wants_perplexity() ? "ppl" : settings.task.task;
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++)
        if (flags[i].given && pare_task_check_option(task, flags[i].name) != PARE_OK)
            return PARE_BAD_OPTION;
    settings.task.seed = call->seed;
    settings.task.lower_bound = settings.lower_bound.value;
    pare_perplexity_options perplexity = perplexity_options(NULL);
    return wants_perplexity() ? pare_perplexity_check(&perplexity)
                              : pare_task_check(&settings.task);
}

static json_t *describe_perplexity(const pare_perplexity_result *result, const char *precision) {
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

static void print_perplexity(const pare_perplexity_result *result, const char *precision) {
    print_field("perplexity", "%.4f", result->perplexity);
    if (settings.against) {
        print_field("reference", "%.4f", result->reference_perplexity);
        print_field("KL", "%.4f", result->kl);
        print_field("top-1 agreement", "%.1f%%", 100 * result->top1_agreement);
    }
    print_field("tokens", "%zu, in %zu window%s of %zu", result->tokens, result->windows,
                result->windows == 1 ? "" : "s", result->seq_length);
    print_field("precision", "%s", precision);
}

static enum exit_status run_perplexity(struct invocation *call, const char *precision) {
    if (settings.against)
        CHECK(pare_model_open(&call->reference, call->context, settings.against));
    pare_perplexity_options perplexity = perplexity_options(call->reference);
    pare_perplexity_result result;
    CHECK(pare_perplexity(call->model, &perplexity, &result));
    if (call->json)
        return print_json(describe_perplexity(&result, precision));
    print_perplexity(&result, precision);
    return EXIT_DONE;
}

/* {"key": value}, or {"key_rule": value} if there is a rule. */
static json_t *ruled(const char *key, const char *rule, json_t *value) {
    return json_pack("{s++ o}", key, rule ? "_" : "", rule ? rule : "", value);
}

static json_t *describe_accuracy(pare_accuracy accuracy, const char *rule) {
    double error = accuracy.standard_error;
    return merged(ruled("accuracy", rule, json_real(accuracy.value)),
                  ruled("stderr", rule, isnan(error) ? json_null() : json_real(error)));
}

static json_t *describe_answer(const pare_answer *answer, const char *other_rule) {
    json_t *object =
        json_pack("{so sI ss* sb}", "file", json_path(answer->file), "line",
                  (json_int_t)answer->line, "subject", answer->subject, "correct", answer->correct);
    if (other_rule)
        object =
            merged(object, ruled("correct", other_rule, json_boolean(answer->correct_otherwise)));
    if (answer->text)
        return merged(object, json_pack("{ss%}", "text", answer->text, answer->text_size));
    json_t *logs = json_array();
    for (size_t i = 0; i < answer->choice_count; i++)
        logs = appended(logs, json_real(answer->log_likelihoods[i]));
    return merged(object, json_pack("{sI so}", "answer", (json_int_t)answer->right_choice,
                                    "log_likelihoods", logs));
}

static json_t *describe_task(const pare_task_result *result, const char *precision) {
    json_t *object =
        merged(json_pack("{ss}", "task", result->task), describe_accuracy(result->accuracy, NULL));
    if (result->other_rule)
        object = merged(object, describe_accuracy(result->other_accuracy, result->other_rule));
    if (result->perplexity > 0)
        object = merged(object, json_pack("{sf}", "perplexity", result->perplexity));
    object =
        merged(object, json_pack("{sI sI sI sf ss}", "count", (json_int_t)result->count, "shots",
                                 (json_int_t)result->shots, "tokens", (json_int_t)result->tokens,
                                 "seconds", result->seconds, "precision", precision));
    if (result->subjects) {
        json_t *subjects = json_object();
        for (size_t i = 0; i < result->subject_count; i++) {
            const pare_subject *subject = &result->subjects[i];
            json_t *figures = merged(describe_accuracy(subject->accuracy, NULL),
                                     json_pack("{sI}", "count", (json_int_t)subject->count));
            subjects = merged(subjects, json_pack("{so}", subject->name, figures));
        }
        object = merged(object, json_pack("{so}", "subjects", subjects));
    }
    if (!settings.per_question)
        return object;
    json_t *questions = json_array();
    for (size_t i = 0; i < result->count; i++)
        questions = appended(questions, describe_answer(&result->answers[i], result->other_rule));
    return merged(object, json_pack("{so}", "questions", questions));
}

static struct short_text format_accuracy(pare_accuracy accuracy) {
    struct short_text result;
    if (isnan(accuracy.standard_error))
        snprintf(result.text, sizeof result.text, "%.4f", accuracy.value);
    else
        snprintf(result.text, sizeof result.text, "%.4f +- %.4f", accuracy.value,
                 accuracy.standard_error);
    return result;
}

static void print_task(const pare_task_result *result, const char *precision) {
    for (size_t i = 0; settings.per_question && i < result->count; i++)
        printf("%s:%zu: %s\n", result->answers[i].file, result->answers[i].line,
               result->answers[i].correct ? "right" : "wrong");
    if (result->subjects) {
        printf("%-36s %9s  %s\n", "subject", "questions", "accuracy");
        for (size_t i = 0; i < result->subject_count; i++)
            printf("%-36s %9zu  %s\n", result->subjects[i].name, result->subjects[i].count,
                   format_accuracy(result->subjects[i].accuracy).text);
        putchar('\n');
    }
    print_field("task", "%s, %zu-shot", result->task, result->shots);
    print_field("accuracy", "%s", format_accuracy(result->accuracy).text);
    if (result->other_rule)
        print_field(strcmp(result->other_rule, "norm") == 0 ? "normalized" : result->other_rule,
                    "%s", format_accuracy(result->other_accuracy).text);
    if (result->perplexity > 0)
        print_field("perplexity", "%.4f", result->perplexity);
    print_field("questions", "%zu, in %zu tokens", result->count, result->tokens);
    print_field("precision", "%s", precision);
}

static enum exit_status run_task(struct invocation *call, const char *precision) {
    pare_task_result *result;
    CHECK(pare_task(call->model, &settings.task, &result));
    enum exit_status status = EXIT_DONE;
    if (call->json)
        status = print_json(describe_task(result, precision));
    else
        print_task(result, precision);
    if (status == EXIT_DONE && result->below_bound) {
        fflush(stdout);
        print_error("the accuracy of %s on %s is %g, which is under the lower bound of %g",
                    call->model_name, result->task, result->accuracy.value,
                    settings.lower_bound.value);
        status = EXIT_FAILED;
    }
    pare_task_result_free(result);
    return status;
}

static enum exit_status run(struct invocation *call) {
    CHECK(check(call));
    CHECK(open_model(call));
    const char *precision = pare_context_describe(call->context).precision;
    return wants_perplexity() ? run_perplexity(call, precision) : run_task(call, precision);
}

const struct command eval_command = {
    "eval",
    "Measure a model's perplexity or accuracy, and its distance from another",
    "pare eval out --task ppl --data wiki.test.raw --against HuggingFaceTB/SmolLM2-135M-Instruct",
    options,
    &settings,
    .run = run,
    .check = check,
    .shares_work = true,
};
