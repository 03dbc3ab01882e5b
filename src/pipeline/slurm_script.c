#include "pipeline/slurm_script.h"

#include <stdarg.h>
#include <unistd.h>

#include "pipeline/prefetch.h"
#include "pipeline/record.h"
#include "text/buffer.h"

#define GATHER_MINUTES 5

/* After a failure it takes nothing more, so only the end needs a check. */
struct script {
    struct buffer text;
    pare_status status;
};

PRINTF_LIKE(2) static void put(struct script *script, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (script->status == PARE_OK)
        script->status = buffer_reserve(&script->text, size + 1);
    if (script->status != PARE_OK)
        return;
    va_start(arguments, format);
    vsnprintf(script->text.text + script->text.size, size + 1, format, arguments);
    va_end(arguments);
    script->text.size += size;
}

static void put_word(struct script *script, const char *option, const char *word) {
    if (word)
        put(script, "#SBATCH --%s=%s\n", option, word);
}

static void put_count(struct script *script, const char *option, size_t count) {
    if (count)
        put(script, "#SBATCH --%s=%zu\n", option, count);
}

static void put_resources(struct script *script, const struct resources *resources, bool gathers) {
    put_word(script, "partition", resources->partition);
    put_word(script, "account", resources->account);
    put_word(script, "qos", resources->qos);
    if (gathers) {
        put(script, "#SBATCH --ntasks=1\n#SBATCH --time=%d\n", GATHER_MINUTES);
        return;
    }
    put_count(script, "nodes", resources->nodes);
    put_count(script, "ntasks-per-node", resources->tasks_per_node);
    put_count(script, "cpus-per-task", resources->cpus_per_task);
    put_count(script, "gpus-per-node", resources->gpus_per_node);
    put_count(script, "segment", resources->segment);
    put_word(script, "time", resources->time);
    put_word(script, "mem", resources->memory);
    put(script, "#SBATCH --%srequeue\n", resources->requeue ? "" : "no-");
}

static bool is_pending(const struct task *task) {
    return task->stage.state == PARE_STAGE_PENDING;
}

static bool continues_range(const struct task *whole, const struct task *part) {
    return part > whole->parts && part < whole && is_pending(part) && is_pending(part - 1) &&
           part->number == part[-1].number + 1;
}

static void put_array(struct script *script, const struct task *whole) {
    const char *gap = "#SBATCH --array=";
    for (const struct task *part = whole->parts; part && part < whole; part++) {
        if (!is_pending(part))
            continue;
        if (!continues_range(whole, part))
            put(script, "%s%zu", gap, part->number);
        else if (!continues_range(whole, part + 1))
            put(script, "-%zu", part->number);
        gap = ",";
    }
    if (whole->resources.max_parallel)
        put(script, "%%%zu", whole->resources.max_parallel);
    put(script, "\n");
}

enum wait {
    WAIT_NOT,
    WAIT_FOR_END,
    WAIT_FOR_SUCCESS,
};

static void note_waits(enum wait *waits, const struct plan *plan, const struct task *task) {
    for (const struct edge *edge = task->edges; edge && edge->task; edge++) {
        enum wait *wait = &waits[edge->task - plan->tasks];
        if (edge->task->stage.job && *wait != WAIT_FOR_SUCCESS)
            *wait =
                edge->takes_data || !edge->task->allow_to_fail ? WAIT_FOR_SUCCESS : WAIT_FOR_END;
    }
}

/* A whole runs also after a part has failed, to record that. */
static pare_status put_dependencies(struct script *script, bool *has_any, const struct plan *plan,
                                    const struct batch *batch) {
    const struct task *task = batch->task;
    enum wait *waits;
    TRY(ALLOC(waits, plan->task_count));
    for (const struct task *part = task->parts; batch->is_array && part && part < task; part++)
        if (is_pending(part))
            note_waits(waits, plan, part);
    if (!task->parts)
        note_waits(waits, plan, task);
    if ((*has_any = batch->array))
        put(script, "#SBATCH --dependency=afterany:%s", batch->array);
    for (size_t i = 0; i < plan->task_count; i++) {
        if (waits[i] == WAIT_NOT)
            continue;
        put(script, "%safter%s:%s",
            *has_any ? "," : "#SBATCH --dependency=", waits[i] == WAIT_FOR_END ? "any" : "ok",
            plan->tasks[i].stage.job);
        *has_any = true;
    }
    if (*has_any)
        put(script, "\n#SBATCH --kill-on-invalid-dep=yes\n");
    mem_free(waits);
    return PARE_OK;
}

static bool runs_offline(const struct batch *batch) {
    const struct task *task = batch->task;
    for (const struct task *part = task->parts; part && part < task; part++)
        if (!prefetch_suffices(part))
            return false;
    return task->parts ? batch->is_array : prefetch_suffices(task);
}

static pare_status put_commands(struct script *script, struct plan *plan,
                                const struct batch *batch) {
    const pare_run_options *options = plan->options;
    struct arena *arena = &plan->arena;
    struct words words = {0};
    const char *enter, *program, *rest;
    char folder[PATH_MAX];
    if (!getcwd(folder, sizeof folder))
        return fail_errno("cannot name the working folder");
    TRY(words_quote(&enter, WORDS("cd", folder), arena));
    TRY(words_quote(&program, WORDS("exec", options->program.path, "run"), arena));
    TRY(WORDS_ADD(&words, arena, "--quiet", arena_printf(arena, "--output=%s", plan->folder)));
    if (options->overwrite)
        TRY(words_add(&words, arena, "--overwrite"));
    TRY(words_add_all(&words, arena, options->job_arguments.items, options->job_arguments.count));
    TRY(WORDS_ADD(&words, arena, "--", options->recipe));
    TRY(words_add_all(&words, arena, options->overrides.items, options->overrides.count));
    TRY(words_quote(&rest, &words, arena));
    put(script, "\n%s || exit\n", enter);
    if (runs_offline(batch))
        put(script, "export HF_HUB_OFFLINE=\"${HF_HUB_OFFLINE:-1}\"\n");
    put(script, "%s --job=%s%s %s\n", program, batch->task->name,
        batch->is_array ? ".\"$SLURM_ARRAY_TASK_ID\"" : "", rest);
    return PARE_OK;
}

pare_status batch_write(const char **text, bool *waits, struct plan *plan,
                        const struct batch *batch) {
    const struct task *task = batch->task;
    struct script script = {0};
    put(&script, "#!/bin/sh\n#SBATCH --job-name=%s.%s\n", task->name, batch->tag);
    put_resources(&script, &task->resources, task->parts && !batch->is_array);
    if (batch->is_array)
        put_array(&script, task);
    pare_status status = put_dependencies(&script, waits, plan, batch);
    if (status == PARE_OK)
        status = put_commands(&script, plan, batch);
    if (status == PARE_OK)
        status = script.status;
    if (status == PARE_OK)
        status = ARENA_PRINTF(&plan->arena, *text, "%s", script.text.text);
    buffer_free(&script.text);
    return status;
}
