#include <omp.h>

#include "api/handles.h"
#include "base/names.h"
#include "eval/grading.h"
#include "eval/tasks/files.h"
#include "model/walker.h"

#define PERPLEXITY "ppl"
#define MAX_SHOTS 1024

struct owned_result {
    struct grades grades; /* starts with the result */
    struct exam exam;
};

static pare_status fail_unknown_task(const char *name) {
    struct name_list known = {PERPLEXITY};
    for (const struct benchmark *task = tasks; task->name; task++)
        name_list_add(&known, task->name);
    return fail(PARE_BAD_OPTION, "there is no task '%s'; use one of %s", name, known.text);
}

static bool is_either(const char *word, const char *first, const char *second) {
    return strcmp(word, first) == 0 || strcmp(word, second) == 0;
}

pare_status pare_task_check_option(const char *task_name, const char *option) {
    const struct benchmark *task = task_find(task_name);
    if (!task && strcmp(task_name, PERPLEXITY) != 0)
        return fail_unknown_task(task_name);
    bool applies = task != NULL;
    if (is_either(option, "data", "samples"))
        applies = true;
    else if (is_either(option, "against", "seq-length") || strcmp(option, "text-field") == 0)
        applies = !task;
    else if (is_either(option, "shots", "shot-data"))
        applies = task && task->shot_rule != SHOTS_NONE;
    return applies ? PARE_OK
                   : fail(PARE_BAD_OPTION, "--%s does not apply to --task %s; leave it out", option,
                          task_name);
}

static size_t count_shots(const pare_task_options *options, const struct benchmark *task) {
    return options->shots.given ? options->shots.value : task->default_shots;
}

static pare_status check_files(const pare_task_options *options, const struct benchmark *task) {
    struct file_list questions = {0}, shots = {0};
    pare_status status = find_question_files(&questions, task, options->data);
    if (status == PARE_OK && count_shots(options, task))
        status = find_shot_files(&shots, task, options->shot_data, options->data, &questions);
    file_list_free(&questions);
    file_list_free(&shots);
    return status;
}

pare_status pare_task_check(const pare_task_options *options) {
    if (!options->task || strcmp(options->task, PERPLEXITY) == 0)
        return fail(PARE_BAD_OPTION, "name a task of questions; perplexity has a call of its own");
    const struct benchmark *task = task_find(options->task);
    if (!task)
        return fail_unknown_task(options->task);
    if (!options->data)
        return fail(PARE_BAD_OPTION, "no data file was named");
    if (options->fraction.given && !(options->fraction.value > 0 && options->fraction.value <= 1))
        return fail(PARE_BAD_OPTION, "fraction is %g, but must be above 0 and at most 1",
                    options->fraction.value);
    if (!(options->lower_bound >= 0 && options->lower_bound <= 1))
        return fail(PARE_BAD_OPTION, "lower-bound is %g, but an accuracy is from 0 to 1",
                    options->lower_bound);
    size_t shots = count_shots(options, task);
    TRY(check_range("shots", shots, 0, MAX_SHOTS));
    if (shots || options->shot_data)
        TRY(pare_task_check_option(task->name, shots ? "shots" : "shot-data"));
    if (options->shot_data && !shots && !options->shots.given)
        return fail(PARE_BAD_OPTION, "--shot-data needs --shots, since %s has none by default",
                    task->name);
    return check_files(options, task);
}

pare_status open_exam(struct exam *exam, pare_model *model, const pare_task_options *options) {
    TRY(pare_task_check(options));
    const struct benchmark *task = task_find(options->task);
    TRY(need_tokenizer(model));
    const struct exam_request request = {
        .task = task,
        .data = options->data,
        .shot_data = options->shot_data,
        .fraction = options->fraction.given ? options->fraction.value : 0,
        .samples = options->samples,
        .shots = count_shots(options, task),
        .seed = options->seed ? options->seed : HARNESS_SEED,
        .tokenizer = model->tokenizer,
        .context = size_min(model->model->context, MAX_SEQUENCE_LENGTH),
        .reporter = &model->context->reporter,
    };
    TRY(exam_open(exam, &request));
    return comm_check_same(model->context->comm,
                           rows_hash(&exam->prompts, exam->prompts.count) -
                               rows_hash(&exam->endings, exam->endings.count),
                           "questions");
}

static pare_status run(struct owned_result *owned, pare_model *model,
                       const pare_task_options *options) {
    double start = omp_get_wtime();
    TRY(open_exam(&owned->exam, model, options));
    TRY(check_same_model(model->context, model));
    TRY(grade_exam(&owned->grades, &owned->exam, model->model, model->context->comm,
                   &model->context->reporter));
    pare_task_result *result = &owned->grades.result;
    result->seconds = omp_get_wtime() - start;
    result->shots = count_shots(options, owned->exam.task);
    result->below_bound = result->accuracy.value < options->lower_bound;
    return PARE_OK;
}

pare_status pare_task(pare_model *model, const pare_task_options *options,
                      pare_task_result **result) {
    *result = NULL;
    struct owned_result *owned;
    TRY(ALLOC(owned, 1));
    pare_status status = run(owned, model, options);
    if (status == PARE_OK)
        *result = &owned->grades.result;
    else
        pare_task_result_free(&owned->grades.result);
    return status;
}

void pare_task_result_free(pare_task_result *result) {
    struct owned_result *owned = (struct owned_result *)result;
    if (!owned)
        return;
    grades_free(&owned->grades);
    exam_close(&owned->exam);
    mem_free(owned);
}
