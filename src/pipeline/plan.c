#include "pipeline/plan.h"

#include "pipeline/call.h"
#include "pipeline/graph.h"
#include "pipeline/parts.h"
#include "pipeline/submission.h"
#include "store/destination.h"
#include "store/folder.h"

#define DEFAULT_JOB_DIR "runs"
#define MAX_NESTED_OUTPUTS 32

static const char *const kinds[] = {"command", "script", "inline", NULL};
static const char *const task_keys[] = {"environment",   "needs", "skip",         "cache",
                                        "allow_to_fail", "note",  "slurm_config", "ranks",
                                        "for_each",      NULL};
static const char *const script_keys[] = {"args", "inputs", "output", "outputs", NULL};

struct task *plan_task(const struct plan *plan, const char *name) {
    const struct entry *entry = node_entry(plan->recipe.tasks, name);
    return entry && plan->tasks ? &plan->tasks[entry - plan->recipe.tasks->entries] : NULL;
}

pare_status plan_resolve(const char **path, struct plan *plan, const struct node *node,
                         const char *written) {
    char resolved[PATH_MAX];
    if (!*written)
        return refuse(node, "a path cannot be empty");
    if (*written == '~' && written[1] == '/')
        return refuse(node, "no shell expands the ~ of %s; write the whole path", written);
    pare_status status = destination_resolve(resolved, written);
    if (status == PARE_IO_ERROR)
        return refuse(node, "%s leads through a broken link", written);
    TRY(error_within(status, "%s", node->place));
    return ARENA_PRINTF(&plan->arena, *path, "%s", resolved);
}

static pare_status name_job(struct plan *plan) {
    const struct node *node = node_field(plan->recipe.root, "job_name");
    TRY(expand_text(&plan->job_name, &(struct scope){.plan = plan}, node));
    if (plan->job_name && (!path_stays_inside(plan->job_name) || strchr(plan->job_name, '/')))
        return refuse(node, "'%s' cannot name a job's folder", plan->job_name);
    if (plan->job_name)
        return PARE_OK;
    const char *file = basename(plan->options->recipe),
               *dot = strrchr(file + strspn(file, "."), '.');
    return ARENA_PRINTF(&plan->arena, plan->job_name, "%.*s",
                        (int)(dot ? (size_t)(dot - file) : strlen(file)), file);
}

static pare_status find_folders(struct plan *plan) {
    const struct node *root = plan->recipe.root;
    char path[PATH_MAX];
    TRY(destination_resolve(path, plan->options->recipe));
    path_to_parent(path);
    TRY(ARENA_PRINTF(&plan->arena, plan->recipe_folder, "%s", path));
    TRY(name_job(plan));

    const char *job_dir;
    const struct node *node = node_field(root, "job_dir");
    TRY(expand_text(&job_dir, &(struct scope){.plan = plan}, node));
    TRY(path_join(path, job_dir && *job_dir ? job_dir : DEFAULT_JOB_DIR, plan->job_name));
    return plan_resolve(&plan->folder, plan, node ? node : root,
                        plan->options->folder ? plan->options->folder : path);
}

static pare_status find_command(struct plan *plan, struct task *task, const struct node *node) {
    const pare_recipe_program *program = &plan->options->program;
    const char *name;
    TRY(expand_text(&name, &(struct scope){.plan = plan}, node));
    struct choices choices = choices_for(name ? name : "");
    for (size_t i = 0; i < program->command_count; i++) {
        choices_add(&choices, program->commands[i].name);
        if (strcmp(choices.guess.word, program->commands[i].name) == 0)
            task->command = &program->commands[i];
    }
    if (!task->command)
        return refuse(node, "there is no command '%s'; %s", choices.guess.word,
                      choices_hint(&choices));
    task->stage.command = task->command->name;
    return PARE_OK;
}

static pare_status refuse_kindless(const struct task *task) {
    struct choices choices = choices_for(task->name);
    choices_add(&choices, "global_vars");
    if (choices.guess.name)
        return refuse(task->node, "%s is no task; %s", task->name, choices_hint(&choices));
    for (const struct entry *entry = task->node->entries; entry->key; entry++) {
        choices = choices_for(entry->key);
        choices_add_all(&choices, kinds);
        if (choices.guess.name && choices.guess.distance)
            return refuse(entry->value, "a task has no key %s; %s", entry->key,
                          choices_hint(&choices));
    }
    return refuse(task->node, "the task %s needs one of command, script and inline", task->name);
}

static pare_status read_kind(struct plan *plan, struct task *task) {
    const char *kind = NULL;
    for (const char *const *key = kinds; *key; key++) {
        const struct node *node = node_field(task->node, *key);
        if (node && kind)
            return refuse(node, "%s has both %s and %s; keep one", task->name, kind, *key);
        kind = node ? *key : kind;
    }
    if (!kind)
        return refuse_kindless(task);
    const struct node *command = node_field(task->node, "command");
    return command ? find_command(plan, task, command) : PARE_OK;
}

static pare_status check_key(const struct task *task, const struct entry *entry) {
    const pare_recipe_command *command = task->command;
    if (key_is_among(entry->key, kinds) || key_is_among(entry->key, task_keys) ||
        (!command && key_is_among(entry->key, script_keys)))
        return PARE_OK;
    for (size_t i = 0; command && i < command->option_count; i++)
        if (same_key(entry->key, command->options[i].name))
            return PARE_OK;
    struct choices choices = choices_for(entry->key);
    for (size_t i = 0; command && i < command->option_count; i++)
        choices_add(&choices, command->options[i].name);
    if (!command)
        choices_add_all(&choices, script_keys);
    choices_add_all(&choices, task_keys);
    choices_hint(&choices);
    for (char *dash = choices.hint; (dash = strchr(dash, '-'));)
        *dash = '_'; /* as recipes are written */
    return refuse(entry->value, "%s has no key %s; %s", command ? command->name : "a script",
                  entry->key, choices.hint);
}

static pare_status read_task(struct plan *plan, struct task *task) {
    struct scope scope = {.plan = plan};
    bool cache = true;
    TRY(read_kind(plan, task));
    for (size_t i = 0; i < task->node->count; i++)
        TRY(check_key(task, &task->node->entries[i]));
    TRY(expand_flag(&task->skip, &scope, node_field(task->node, "skip")));
    TRY(expand_flag(&cache, &scope, node_field(task->node, "cache")));
    TRY(expand_flag(&task->allow_to_fail, &scope,
                    node_field(plan->recipe.pipeline, "allow_to_fail")));
    TRY(expand_flag(&task->allow_to_fail, &scope, node_field(task->node, "allow_to_fail")));
    task->always_runs = !cache;
    return resources_fit(plan, task);
}

static pare_status add_output(struct plan *plan, struct task *task, const char *name,
                              const struct node *node) {
    struct arena *arena = &plan->arena;
    const char *written, *path;
    TRY(expand_text(&written, &(struct scope){.plan = plan, .part = task}, node));
    if (!written && !task->command)
        return PARE_OK;
    if (!written)
        TRY(ARENA_PRINTF(arena, written, "%s/%s", plan->folder, task->home));
    node = node ? node : task->node;
    TRY(plan_resolve(&path, plan, node, written));
    if (record_paths_collide(plan, path))
        return refuse(node, "the output %s would hold the run's own files; name a folder in %s",
                      written, plan->folder);
    return node_add(&task->outputs, arena, name, node_new(arena, NODE_TEXT, node->place, path));
}

static pare_status read_script_outputs(struct plan *plan, struct task *task) {
    const struct node *outputs = node_field(task->node, "outputs");
    TRY(add_output(plan, task, "output", node_field(task->node, "output")));
    TRY(follow_variable(&outputs, &(struct scope){.plan = plan}));
    if (outputs && outputs->kind == NODE_TEXT)
        return add_output(plan, task, "0", outputs);
    for (size_t i = 0; outputs && i < outputs->count; i++) {
        const char *name = outputs->entries[i].key;
        if (!name)
            TRY(ARENA_PRINTF(&plan->arena, name, "%zu", i));
        TRY(add_output(plan, task, name, outputs->entries[i].value));
    }
    return PARE_OK;
}

pare_status task_read_outputs(struct plan *plan, struct task *task) {
    if (task->reading == OUTPUTS_READ || task->parts)
        return PARE_OK;
    if (!plan->tasks_are_read)
        return refuse(task->node, "the output of %s is used before it can be known", task->name);
    if (task->reading == OUTPUTS_IN_HAND)
        return refuse(task->node, "the output of %s is named after itself", task->name);
    if (plan->nested_outputs == MAX_NESTED_OUTPUTS)
        return refuse(task->node, "outputs may be named after later ones %d deep at most",
                      MAX_NESTED_OUTPUTS);
    task->reading = OUTPUTS_IN_HAND;
    plan->nested_outputs++;
    if (!task->command)
        TRY(read_script_outputs(plan, task));
    for (size_t i = 0; task->command && i < task->command->option_count; i++) {
        const pare_recipe_option *option = &task->command->options[i];
        if (option->role == PARE_ROLE_OUTPUT)
            TRY(add_output(plan, task, option->name, node_field(task->node, option->name)));
    }
    plan->nested_outputs--;
    task->reading = OUTPUTS_READ;
    return PARE_OK;
}

static pare_status read_tasks(struct plan *plan) {
    TRY(parts_make_tasks(plan));
    for (size_t i = 0; i < plan->task_count; i++)
        TRY(read_task(plan, &plan->tasks[i]));
    plan->tasks_are_read = true;
    for (size_t i = 0; i < plan->task_count; i++)
        TRY(task_read_outputs(plan, &plan->tasks[i]));
    return PARE_OK;
}

pare_status plan_locate(struct plan *plan, const pare_run_options *options,
                        const pare_reporter *reporter) {
    char submitted[PATH_MAX];
    plan->options = options;
    plan->reporter = reporter;
    if (options->job)
        TRY(path_join(submitted, options->folder, SUBMITTED_RECIPE));
    TRY(recipe_read(&plan->recipe, &plan->arena, options->job ? submitted : options->recipe,
                    options->recipe, options->overrides));
    return find_folders(plan);
}

pare_status plan_make(struct plan *plan, const pare_run_options *options,
                      const pare_reporter *reporter) {
    /* Adding to them reports a failure of these. */
    plan->producers = json_object();
    plan->revisions = json_object();
    plan->hashes = json_object();
    TRY(plan_locate(plan, options, reporter));
    TRY(read_tasks(plan));
    TRY(graph_register_outputs(plan));
    for (struct task *task = plan->tasks; task < plan->tasks + plan->task_count; task++) {
        if (task->skip)
            continue;
        for (size_t i = 0; i < task->part_count; i++)
            TRY(task_add_edge(plan, task, (struct edge){&task->parts[i], true}));
        if (!task->parts)
            TRY(call_make(plan, task, false));
        TRY(graph_link_inputs(plan, task));
    }
    return graph_sort(plan);
}

void plan_close(struct plan *plan) {
    for (size_t i = 0; i < plan->task_count; i++)
        json_decref(plan->tasks[i].manifest);
    json_decref(plan->producers);
    json_decref(plan->revisions);
    json_decref(plan->hashes);
    arena_free(&plan->arena);
}
