/* What has become of a submission: the jobs' own word, and Slurm's where they left none. */
#include <math.h>
#include <omp.h>
#include <unistd.h>

#include "base/report.h"
#include "pipeline/fingerprint.h"
#include "pipeline/runner.h"
#include "pipeline/slurm.h"
#include "pipeline/slurm_tools.h"
#include "pipeline/submission.h"
#include "shell/process.h"
#include "store/lock.h"

#define TICK_MICROSECONDS 100000
#define LOCK_TICKS 100
#define LEAST_CANCEL_SECONDS 60
#define MOST_POLL_SECONDS 30.0
#define MOST_FAILED_POLLS 10

/* For a job that has ended, while its outcome says that the task has not. */
static pare_status explain_end(struct plan *plan, struct task *task, struct job job) {
    pare_stage *stage = &task->stage;
    bool was_running = stage->state == PARE_STAGE_RUNNING, was_requeued = stage->reason;
    stage->reason = NULL;
    if (!was_running && !was_requeued)
        TRY(task_follow_edges(plan, task));
    if (stage->state == PARE_STAGE_BLOCKED || stage->state == PARE_STAGE_FAILED)
        return PARE_OK;
    bool was_cancelled = *job.state
                             ? strcmp(job.state, "CANCELLED") == 0
                             : !was_running && (was_requeued || !path_is_file(stage->job_log));
    stage->state = was_cancelled ? PARE_STAGE_INTERRUPTED : PARE_STAGE_FAILED;
    if (was_cancelled)
        return ARENA_PRINTF(&plan->arena, stage->reason, "its job %s was cancelled", stage->job);
    if (path_is_file(stage->job_log))
        stage->log = stage->job_log;
    return ARENA_PRINTF(&plan->arena, stage->reason, "its job %s ended%s%s before the task did",
                        stage->job, *job.state ? " as " : "", job.state);
}

pare_status slurm_settle(struct plan *submitted, struct task *task, const json_t *queue) {
    pare_stage *stage = &task->stage;
    if (!stage->job)
        return PARE_OK;
    struct job job = queue_find(queue, stage->job);
    TRY(outcome_load(submitted, task));
    bool is_open = stage->state == PARE_STAGE_PENDING || stage->state == PARE_STAGE_RUNNING;
    if (job.phase == JOB_ENDED)
        return is_open ? explain_end(submitted, task, job) : PARE_OK;
    if (job.phase == JOB_AT_WORK && is_open) {
        stage->state = PARE_STAGE_RUNNING;
        stage->reason = NULL;
    }
    if (job.phase != JOB_WAITING)
        return PARE_OK;
    stage->state = PARE_STAGE_PENDING;
    const char *earlier = stage->reason;
    return ARENA_PRINTF(&submitted->arena, stage->reason, "%s%sit is in the queue (%s)",
                        earlier ? earlier : "", earlier ? "; " : "", job.reason);
}

static pare_status load_results(struct plan *plan) {
    for (struct task *task = plan->tasks; task < plan->tasks + plan->task_count; task++) {
        if (task->stage.state != PARE_STAGE_DONE && task->stage.state != PARE_STAGE_CACHED)
            continue;
        TRY(stage_manifest_load(plan, task, false));
        TRY(stage_take_result(plan, task));
    }
    return PARE_OK;
}

/* Jobs that end together take turns, so that the last one to write has seen all outcomes. */
static pare_status lock_run_file(struct lock *lock, const struct plan *plan) {
    char path[PATH_MAX];
    TRY(path_join(path, plan->folder, SUBMISSION_FOLDER "/.lock"));
    for (size_t i = 0; i < LOCK_TICKS; i++) {
        TRY(lock_try(lock, path));
        if (lock->state != LOCK_BUSY)
            return PARE_OK;
        usleep(TICK_MICROSECONDS);
    }
    return fail(PARE_IO_ERROR, "%s stays locked", path);
}

static pare_status publish_outcomes(struct plan *plan) {
    for (struct task *task = plan->tasks; task < plan->tasks + plan->task_count; task++) {
        if (task->stage.job)
            TRY(outcome_load(plan, task));
        if (task->stage.job && task->stage.state == PARE_STAGE_PENDING && !task->stage.reason)
            TRY(task_follow_edges(plan, task));
    }
    TRY(load_results(plan));
    return record_publish_run(plan);
}

void slurm_refresh_run(const struct plan *plan) {
    struct plan submitted = plan_in_same_folder(plan);
    struct submission submission;
    struct lock lock = {0};
    pare_status status = submission_open(&submission, &submitted);
    if (status == PARE_OK)
        status = lock_run_file(&lock, plan);
    if (status == PARE_OK)
        status = publish_outcomes(&submitted);
    if (status != PARE_OK)
        report(plan->reporter, PARE_WARNING, RUN_FILE " is out of date: %s", pare_error_message());
    lock_release(&lock);
    submission_close(&submission);
    plan_close(&submitted);
}

struct watch {
    struct submission submission;
    json_t *queue;
    size_t queued;
};

static pare_status read_queue(struct watch *watch) {
    const struct plan *plan = watch->submission.plan;
    json_decref(watch->queue);
    TRY(queue_read(&watch->queue, watch->submission.user, watch->submission.tag));
    watch->queued = 0;
    for (const struct task *task = plan->tasks; task < plan->tasks + plan->task_count; task++)
        watch->queued +=
            task->stage.job && queue_find(watch->queue, task->stage.job).phase != JOB_ENDED;
    return PARE_OK;
}

static pare_status look(struct watch *watch, bool tells) {
    struct plan *plan = watch->submission.plan;
    TRY(read_queue(watch));
    for (struct task *task = plan->tasks; task < plan->tasks + plan->task_count; task++) {
        pare_stage_state before = task->stage.state;
        TRY(slurm_settle(plan, task, watch->queue));
        if (tells && task->stage.state != before)
            report(plan->reporter, PARE_NOTE, "[%s] %s", task->name,
                   pare_stage_state_name(task->stage.state));
    }
    return PARE_OK;
}

/* Returns false if a signal cut it short. */
static bool rest(const struct plan *plan, double seconds) {
    for (double end = omp_get_wtime() + seconds; omp_get_wtime() < end && !plan_interruption(plan);)
        usleep(TICK_MICROSECONDS);
    return !plan_interruption(plan);
}

/* The later tasks first, lest the end of one job start another. */
static pare_status cancel_jobs(const struct watch *watch, enum job_phase phase, bool asks) {
    struct plan *plan = watch->submission.plan;
    struct words words = {0};
    TRY(WORDS_ADD(&words, &plan->arena, "scancel", "--quiet"));
    if (asks)
        TRY(WORDS_ADD(&words, &plan->arena, "--batch", "--signal=TERM"));
    size_t options = words.count;
    for (size_t i = plan->task_count; i-- > 0;) {
        const char *job = plan->tasks[i].stage.job;
        if (job && queue_find(watch->queue, job).phase == phase)
            TRY(words_add(&words, &plan->arena, job));
    }
    return words.count > options ? slurm_call(NULL, &words) : PARE_OK;
}

/* Slurm itself would kill the ranks with their launcher, or after a time that is too short. */
static pare_status cancel(struct watch *watch) {
    const struct plan *plan = watch->submission.plan;
    size_t seconds = size_max(watch->submission.save_seconds, LEAST_CANCEL_SECONDS);
    double end = omp_get_wtime() + (double)seconds;
    if (watch->queued)
        report(plan->reporter, PARE_NOTE,
               "cancelling %zu job%s; those at work have %zu seconds to save",
               COUNTED(watch->queued), seconds);
    for (bool asks = true; asks && watch->queued;) {
        asks = omp_get_wtime() < end && !plan_interruption(plan);
        TRY(cancel_jobs(watch, JOB_WAITING, false));
        TRY(cancel_jobs(watch, JOB_AT_WORK, asks));
        rest(plan, 1);
        TRY(look(watch, false));
    }
    return PARE_OK;
}

/* A busy controller fails to answer now and then. */
static pare_status await(struct watch *watch) {
    double start = omp_get_wtime();
    for (size_t failures = 0; watch->queued;) {
        if (!rest(watch->submission.plan,
                  fmin(1 + (omp_get_wtime() - start) / 20, MOST_POLL_SECONDS)))
            break;
        pare_status status = look(watch, true);
        failures = status == PARE_OK ? 0 : failures + 1;
        if (failures == MOST_FAILED_POLLS)
            return status;
    }
    return PARE_OK;
}

static pare_status follow(struct watch *watch, struct plan *plan) {
    TRY(submission_open(&watch->submission, plan));
    TRY(look(watch, false));
    if (plan->options->cancel)
        TRY(cancel(watch));
    if (plan->options->wait)
        TRY(await(watch));
    TRY(load_results(plan));
    /* A job that was killed could not tell of it. Who may only read the folder leaves it be. */
    struct lock lock = {0};
    if (!watch->queued && lock_run_file(&lock, plan) == PARE_OK)
        (void)record_publish_run(plan);
    lock_release(&lock);
    return PARE_OK;
}

pare_status slurm_status(struct plan *plan, size_t *queued) {
    struct watch watch = {0};
    pare_status status = follow(&watch, plan);
    *queued = watch.queued;
    json_decref(watch.queue);
    submission_close(&watch.submission);
    return status;
}

pare_status slurm_check_idle(const struct plan *plan) {
    /* Without Slurm, the folder has come from elsewhere. */
    if (!submission_exists(plan) || !process_is_on_path("squeue"))
        return PARE_OK;
    struct plan submitted = plan_in_same_folder(plan);
    struct watch watch = {0};
    pare_status status = submission_open(&watch.submission, &submitted);
    if (status == PARE_OK)
        status = error_within(read_queue(&watch), "cannot tell whether jobs are at work in %s",
                              plan->folder);
    json_decref(watch.queue);
    submission_close(&watch.submission);
    plan_close(&submitted);
    if (status != PARE_OK || !watch.queued)
        return status;
    return fail(PARE_IO_ERROR, "the run in %s still has %zu job%s in the queue; wait, or --cancel",
                plan->folder, COUNTED(watch.queued));
}
