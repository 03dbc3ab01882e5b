/* Inside a batch job: one task's turn, against the clock. */
#include <omp.h>
#include <stdlib.h>

#include "base/report.h"
#include "pipeline/runner.h"
#include "pipeline/slurm.h"
#include "pipeline/slurm_tools.h"
#include "pipeline/submission.h"

#define LEAST_SAVE_SECONDS 20
#define MOST_SAVE_SECONDS 600
#define MOST_REQUEUE_SECONDS 10

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

/* A job of an earlier submission must not write into this one. */
static pare_status check_own_job(struct plan *plan, const struct task *twin) {
    const char *own = variable("SLURM_JOB_ID");
    if (strchr(twin && twin->stage.job ? twin->stage.job : "", '_'))
        TRY(ARENA_PRINTF(&plan->arena, own, "%s_%s", variable("SLURM_ARRAY_JOB_ID"),
                         variable("SLURM_ARRAY_TASK_ID")));
    if (twin && twin->stage.job && strcmp(twin->stage.job, own) == 0)
        return PARE_OK;
    return fail(PARE_BAD_OPTION, "this is not the job that --slurm last submitted for %s",
                plan->options->job);
}

/* The jobs that this one waited for have ended, and no other matters to it. */
static pare_status learn_fates(struct plan *plan, struct task *task, struct plan *submitted) {
    const struct task *twin = plan_task(submitted, task->name);
    TRY(check_own_job(plan, twin));
    TRY(ARENA_PRINTF(&plan->arena, task->stage.job, "%s", twin->stage.job));
    for (struct task *earlier = submitted->tasks; earlier < twin; earlier++) {
        struct task *other = plan_task(plan, earlier->name);
        if (!other || (task->whole && other->whole == task->whole))
            continue;
        TRY(slurm_settle(submitted, earlier, NULL));
        other->stage.state = earlier->stage.state;
        other->stage.seconds = earlier->stage.seconds;
        if (earlier->stage.log)
            TRY(ARENA_PRINTF(&plan->arena, other->stage.log, "%s", earlier->stage.log));
        TRY(stage_manifest_load(plan, other, false));
    }
    return stage_manifest_load(plan, task, true);
}

/* Slurm is asked, since its clock started with the allocation, and not with this process. */
static void set_deadlines(struct plan *plan, const struct task *task) {
    struct buffer output = {0};
    char left_text[32], limit_text[32];
    size_t left, limit;
    double now = omp_get_wtime();
    pare_status status = slurm_call(&output, WORDS("squeue", "--noheader", "--all", "--jobs",
                                                   task->stage.job, "--format=%L %l"));
    if (status == PARE_OK &&
        (sscanf(output.text, "%31s %31s", left_text, limit_text) != 2 ||
         !parse_slurm_time(&left, left_text) || !parse_slurm_time(&limit, limit_text)))
        status = fail(PARE_BAD_INPUT, "squeue does not tell it");
    buffer_free(&output);
    if (status != PARE_OK)
        report(plan->reporter, PARE_WARNING, "%s will not stop before its time limit: %s",
               task->name, pare_error_message());
    if (status != PARE_OK || !limit)
        return;
    size_t save = task->resources.save_seconds;
    save = save ? save : size_min(size_max(limit / 10, LEAST_SAVE_SECONDS), MOST_SAVE_SECONDS);
    plan->has_deadline = true;
    plan->stop_time = now + (double)left - (double)save;
    plan->kill_time = now + (double)left - (double)size_min(save / 4, MOST_REQUEUE_SECONDS);
}

/* Says why the task was stopped, and whether its job is to run again. */
static pare_status explain_deadline(bool *requeues, struct plan *plan, struct task *task) {
    const struct resources *resources = &task->resources;
    size_t restarts = strtoul(variable("SLURM_RESTART_COUNT"), NULL, 10);
    *requeues = resources->requeue && restarts < resources->max_requeues;
    if (*requeues)
        task->stage.state = PARE_STAGE_PENDING;
    return ARENA_PRINTF(&plan->arena, task->stage.reason, "it neared its time limit, and %s",
                        *requeues            ? "was requeued"
                        : resources->requeue ? "has used up max_requeues"
                                             : "requeue is not set");
}

static pare_status take_turn(struct plan *plan, struct task *task) {
    pare_stage *stage = &task->stage;
    if (!task->part_count) {
        set_deadlines(plan, task);
        TRY(ARENA_PRINTF(&plan->arena, stage->log, "%s/" LOG_FOLDER "/%s.log", plan->folder,
                         task->name));
    }
    stage->state = PARE_STAGE_RUNNING;
    TRY(outcome_publish(plan, task));
    stage->state = PARE_STAGE_PENDING;
    stage->log = NULL;
    TRY(task_take_turn(plan, task));

    bool requeues = false;
    bool was_signalled = plan->options->interruption && plan->options->interruption();
    if (stage->state == PARE_STAGE_INTERRUPTED && !was_signalled && plan->has_deadline)
        TRY(explain_deadline(&requeues, plan, task));
    TRY(outcome_publish(plan, task));
    if (!task->whole) /* a thousand parts would each read all outcomes */
        slurm_refresh_run(plan);
    if (!requeues || slurm_call(NULL, WORDS("scontrol", "requeue", stage->job)) == PARE_OK)
        return PARE_OK;
    /* Slurm ends a requeued job at once, and may have ended scontrol with it. */
    stage->state = PARE_STAGE_INTERRUPTED;
    TRY(ARENA_PRINTF(&plan->arena, stage->reason, "it neared its time limit (%s)",
                     pare_error_message()));
    return outcome_publish(plan, task);
}

pare_status slurm_run_job(struct plan *plan) {
    struct task *task = plan_task(plan, plan->options->job);
    if (!task)
        return fail(PARE_BAD_OPTION, "there is no task '%s'", plan->options->job);
    struct plan submitted = plan_in_same_folder(plan);
    struct submission submission;
    TRY(stages_open(plan));
    pare_status status = submission_open(&submission, &submitted);
    if (status == PARE_OK)
        status = learn_fates(plan, task, &submitted);
    submission_close(&submission);
    plan_close(&submitted);
    TRY(status);
    return take_turn(plan, task);
}
