#include "pipeline/submission.h"

#include <unistd.h>

#include "pipeline/graph.h"
#include "store/folder.h"

#define SUBMISSION_VERSION 1
#define SUBMISSION_FILE SUBMISSION_FOLDER "/.submission.json"
#define MAX_FILE_BYTES (256 * MIB)

bool submission_exists(const struct plan *plan) {
    char path[PATH_MAX];
    return path_join(path, plan->folder, SUBMISSION_FILE) == PARE_OK && path_is_file(path);
}

pare_status submission_remove(const struct plan *plan) {
    char path[PATH_MAX];
    TRY(path_join(path, plan->folder, SUBMISSION_FOLDER));
    return folder_remove(path);
}

pare_status submission_name_job_log(struct plan *plan, struct task *task) {
    return ARENA_PRINTF(&plan->arena, task->stage.job_log, "%s/" LOG_FOLDER "/%s" JOB_LOG_ENDING,
                        plan->folder, task->name);
}

/* The log goes by its file's name, since JSON cannot hold every path. */
static json_t *describe_outcome(const pare_stage *stage) {
    return json_pack("{si ss so ss? sf}", "version", SUBMISSION_VERSION, "state",
                     pare_stage_state_name(stage->state), "reason", json_printable(stage->reason),
                     "log", stage->log ? basename(stage->log) : NULL, "seconds", stage->seconds);
}

static pare_status copy_text(const char **copy, struct plan *plan, const json_t *value) {
    *copy = NULL;
    return json_text(value) ? ARENA_PRINTF(&plan->arena, *copy, "%s", json_text(value)) : PARE_OK;
}

static pare_status read_outcome(struct plan *plan, pare_stage *stage, const json_t *outcome) {
    const char *log = json_text(json_field(outcome, "log"));
    stage->state = PARE_STAGE_INTERRUPTED;
    while (stage->state != PARE_STAGE_PENDING && !stage_manifest_has_state(outcome, stage->state))
        stage->state--;
    stage->seconds = json_number_value(json_field(outcome, "seconds"));
    stage->log = NULL;
    if (log && path_stays_inside(log))
        TRY(ARENA_PRINTF(&plan->arena, stage->log, "%s/" LOG_FOLDER "/%s", plan->folder, log));
    return copy_text(&stage->reason, plan, json_field(outcome, "reason"));
}

static pare_status outcome_path(char path[static PATH_MAX], const struct plan *plan,
                                const struct task *task) {
    return path_format(path, "%s/" SUBMISSION_FOLDER "/%s.json", plan->folder, task->name);
}

pare_status outcome_publish(const struct plan *plan, const struct task *task) {
    char path[PATH_MAX];
    TRY(outcome_path(path, plan, task));
    json_t *outcome = describe_outcome(&task->stage);
    pare_status status = record_publish(path, outcome);
    json_decref(outcome);
    return status;
}

pare_status outcome_load(struct plan *plan, struct task *task) {
    char path[PATH_MAX];
    json_t *outcome = NULL;
    TRY(outcome_path(path, plan, task));
    if (path_is_file(path))
        TRY(json_read_object(&outcome, path, MAX_FILE_BYTES));
    pare_status status = read_outcome(plan, &task->stage, outcome);
    json_decref(outcome);
    return status;
}

static pare_status add_task(json_t *tasks, const struct task *task) {
    const pare_stage *stage = &task->stage;
    json_t *described = json_pack(
        "{ss ss? ss? so so sb sb sI so s{}}", "name", task->name, "command", stage->command, "job",
        stage->job, "arguments", json_words(task->call.arguments.items, task->call.arguments.count),
        "outputs", json_words(stage->outputs.items, stage->outputs.count), "skip", task->skip,
        "allow_to_fail", task->allow_to_fail, "parts", (json_int_t)task->part_count, "outcome",
        describe_outcome(stage), "takes_data");
    TRY(json_push(tasks, described));
    for (const struct edge *edge = task->edges; edge && edge->task; edge++)
        TRY(json_put(json_object_get(described, "takes_data"), edge->task->name,
                     json_boolean(edge->takes_data)));
    return PARE_OK;
}

pare_status submission_publish(const struct plan *plan, const char *tag) {
    char path[PATH_MAX];
    size_t save_seconds = 0;
    TRY(path_join(path, plan->folder, SUBMISSION_FILE));
    for (size_t i = 0; i < plan->task_count; i++)
        save_seconds = size_max(save_seconds, plan->tasks[i].resources.save_seconds);
    json_t *contents =
        json_pack("{si sI ss sI s[]}", "version", SUBMISSION_VERSION, "user", (json_int_t)getuid(),
                  "tag", tag, "save_seconds", (json_int_t)save_seconds, "tasks");
    pare_status status = PARE_OK;
    for (size_t i = 0; status == PARE_OK && i < plan->task_count; i++)
        status = add_task(json_object_get(contents, "tasks"), plan->order[i]);
    if (status == PARE_OK)
        status = record_publish(path, contents);
    json_decref(contents);
    return status;
}

static pare_status read_words(struct words *words, struct plan *plan, const json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *word;
        TRY(copy_text(&word, plan, json_array_get(array, i)));
        TRY(words_add(words, &plan->arena, word ? word : ""));
    }
    return PARE_OK;
}

static pare_status read_task(struct plan *plan, struct task *task, const json_t *described) {
    pare_stage *stage = &task->stage;
    struct words outputs = {0};
    TRY(copy_text(&task->name, plan, json_field(described, "name")));
    TRY(copy_text(&stage->command, plan, json_field(described, "command")));
    TRY(copy_text(&stage->job, plan, json_field(described, "job")));
    if (!task->name || !path_stays_inside(task->name))
        return fail(PARE_BAD_INPUT, "a task has no name");
    stage->name = task->name;
    task->skip = json_is_true(json_field(described, "skip"));
    task->allow_to_fail = json_is_true(json_field(described, "allow_to_fail"));
    stage->allowed_to_fail = task->allow_to_fail;
    task->part_count = (size_t)json_integer_value(json_field(described, "parts"));
    TRY(read_words(&task->call.arguments, plan, json_field(described, "arguments")));
    TRY(read_words(&outputs, plan, json_field(described, "outputs")));
    stage->outputs = (pare_names){outputs.items, outputs.count};
    if (task->call.arguments.count)
        TRY(words_quote(&stage->line, &task->call.arguments, &plan->arena));
    if (stage->job)
        TRY(submission_name_job_log(plan, task));
    const char *name;
    json_t *takes_data;
    json_object_foreach(json_field(described, "takes_data"), name, takes_data) {
        struct task *other = plan_task(plan, name);
        if (!other)
            return fail(PARE_BAD_INPUT, "%s follows %s, which is not before it", task->name, name);
        TRY(task_add_edge(plan, task, (struct edge){other, json_is_true(takes_data)}));
    }
    TRY(node_add(plan->recipe.tasks, &plan->arena, task->name, plan->recipe.tasks));
    return read_outcome(plan, stage, json_field(described, "outcome"));
}

pare_status submission_open(struct submission *submission, struct plan *plan) {
    char path[PATH_MAX];
    *submission = (struct submission){.plan = plan};
    if (!submission_exists(plan))
        return fail(PARE_NOT_FOUND, "the latest run in %s, if there was one, was not on Slurm",
                    plan->folder);
    TRY(path_join(path, plan->folder, SUBMISSION_FILE));
    TRY(json_read_object(&submission->contents, path, MAX_FILE_BYTES));
    const json_t *contents = submission->contents, *tasks = json_field(contents, "tasks");
    if (json_integer_value(json_field(contents, "version")) > SUBMISSION_VERSION)
        return fail(PARE_UNSUPPORTED, "%s comes from a newer pare; use that, or another folder",
                    path);
    submission->user = (size_t)json_integer_value(json_field(contents, "user"));
    submission->save_seconds = (size_t)json_integer_value(json_field(contents, "save_seconds"));
    if (!(submission->tag = json_text(json_field(contents, "tag"))) || !json_is_array(tasks))
        return fail(PARE_BAD_INPUT, "%s is damaged; once its jobs have ended, delete it", path);
    size_t count = json_array_size(tasks);
    if (!(plan->recipe.tasks = node_new(&plan->arena, NODE_MAP, "", NULL)))
        return PARE_NO_MEMORY;
    TRY(ARENA_ALLOC(&plan->arena, plan->tasks, count));
    TRY(ARENA_ALLOC(&plan->arena, plan->order, count));
    plan->task_count = count;
    for (size_t i = 0; i < count; i++) {
        plan->order[i] = &plan->tasks[i];
        TRY(error_within(read_task(plan, &plan->tasks[i], json_array_get(tasks, i)),
                         "%s is damaged", path));
    }
    return PARE_OK;
}

void submission_close(struct submission *submission) {
    json_decref(submission->contents);
}
