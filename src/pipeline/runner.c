#include "pipeline/runner.h"

#include "base/report.h"
#include "pipeline/fingerprint.h"
#include "pipeline/parts.h"
#include "pipeline/slurm.h"
#include "pipeline/stage.h"
#include "pipeline/submission.h"
#include "store/folder.h"

pare_status stages_open(struct plan *plan) {
    for (struct task *task = plan->tasks; task < plan->tasks + plan->task_count; task++) {
        struct words paths = {0};
        for (size_t i = 0; i < task->outputs.count; i++)
            TRY(words_add(&paths, &plan->arena, task->outputs.entries[i].value->text));
        task->stage.name = task->name;
        task->stage.outputs = (pare_names){paths.items, paths.count};
        task->stage.allowed_to_fail = task->allow_to_fail;
    }
    return PARE_OK;
}

pare_status folder_claim(struct lock *lock, struct plan *plan) {
    char path[PATH_MAX];
    TRY(path_join(path, plan->folder, LOG_FOLDER "/"));
    TRY(folder_make_parents(path));
    TRY(path_join(path, plan->folder, STAGE_FOLDER "/.lock"));
    TRY(folder_make_parents(path));
    TRY(lock_try(lock, path));
    if (lock->state == LOCK_BUSY)
        return fail(PARE_IO_ERROR,
                    "another run is at work in %s; wait for it, or choose another job_name",
                    plan->folder);
    if (lock->state == LOCK_UNSUPPORTED)
        report(plan->reporter, PARE_WARNING,
               "%s cannot be locked, so nothing keeps a second run out of it", plan->folder);
    TRY(slurm_check_idle(plan));
    TRY(submission_remove(plan));
    /* Another run may have ended since the check. */
    for (size_t i = 0; i < plan->task_count; i++)
        TRY(stage_manifest_load(plan, &plan->tasks[i], false));
    return record_publish_run(plan);
}

static pare_status settle(struct plan *plan, struct task *task, pare_stage_state state,
                          const char *format, const struct task *cause) {
    task->stage.state = state;
    return ARENA_PRINTF(&plan->arena, task->stage.reason, format, cause->name);
}

pare_status task_follow_edges(struct plan *plan, struct task *task) {
    for (const struct edge *edge = task->edges; edge && edge->task; edge++) {
        const struct task *other = edge->task;
        pare_stage_state state = other->stage.state;
        if (state == PARE_STAGE_BLOCKED)
            return settle(plan, task, state, "it needs %s, which could not run", other);
        if (state == PARE_STAGE_INTERRUPTED)
            return settle(plan, task, PARE_STAGE_BLOCKED, "it needs %s, which was stopped", other);
        if (state == PARE_STAGE_FAILED && task->part_count) {
            task->stage.log = other->stage.log;
            return settle(plan, task, state, "its part %s failed", other);
        }
        if (state == PARE_STAGE_FAILED && (edge->takes_data || !other->allow_to_fail))
            return settle(plan, task, PARE_STAGE_BLOCKED, "it needs %s, which failed", other);
        if (state == PARE_STAGE_SKIPPED && edge->takes_data && !other->skip)
            TRY(settle(plan, task, state, "it needs %s, which was skipped", other));
        /* On Slurm, only a job of its own keeps the tasks after it waiting. */
        if (state == PARE_STAGE_PENDING &&
            (edge->takes_data || !task->command || plan->options->slurm))
            TRY(settle(plan, task, state, "it follows %s", other));
    }
    return PARE_OK;
}

pare_status task_take_turn(struct plan *plan, struct task *task) {
    pare_stage *stage = &task->stage;
    if (task->skip)
        TRY(settle(plan, task, PARE_STAGE_SKIPPED, "%s.skip is set", task));
    TRY(task_follow_edges(plan, task));
    if (task->parts && (!stage->reason || stage->state == PARE_STAGE_FAILED))
        TRY(parts_gather(plan, task));
    else if (!stage->reason)
        stage_run(plan, task);
    if (plan_only_looks(plan) || stage->state == PARE_STAGE_CACHED)
        return PARE_OK;
    bool explains = stage->state != PARE_STAGE_DONE && stage->state != PARE_STAGE_INTERRUPTED;
    report(plan->reporter, PARE_NOTE, "[%s] %s%s%s", task->name,
           pare_stage_state_name(stage->state), explains ? ": " : "",
           explains ? stage->reason : "");
    return PARE_OK;
}

static pare_status take_turns(struct plan *plan, bool *interrupted) {
    for (size_t i = 0; i < plan->task_count; i++) {
        if ((*interrupted = plan_interruption(plan)))
            break;
        TRY(task_take_turn(plan, plan->order[i]));
        if ((*interrupted = plan->order[i]->stage.state == PARE_STAGE_INTERRUPTED))
            break;
    }
    return PARE_OK;
}

pare_status run_locally(struct plan *plan, bool *interrupted) {
    TRY(stages_open(plan));
    if (plan->options->dry_run)
        return take_turns(plan, interrupted);
    struct lock lock = {0};
    pare_status status = folder_claim(&lock, plan);
    if (status == PARE_OK)
        status = take_turns(plan, interrupted);
    if (status == PARE_OK)
        status = record_publish_run(plan);
    lock_release(&lock);
    return status;
}
