/* All jobs are submitted, or none is: those that could start are held until the rest are in. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/report.h"
#include "pipeline/fingerprint.h"
#include "pipeline/launcher.h"
#include "pipeline/prefetch.h"
#include "pipeline/runner.h"
#include "pipeline/slurm.h"
#include "pipeline/slurm_script.h"
#include "pipeline/slurm_tools.h"
#include "pipeline/submission.h"
#include "store/folder.h"

struct submitter {
    struct plan *plan;
    char tag[64];
    struct words jobs, held;
};

/* Numbers of jobs come round again, so names tell this folder's from others. */
static void make_tag(struct submitter *submitter) {
    const struct plan *plan = submitter->plan;
    snprintf(submitter->tag, sizeof submitter->tag, "%.40s-%.6s", plan->job_name,
             hash_of_text(plan->folder).text);
    for (char *at = submitter->tag; *(at += strspn(at, name_letters));)
        *at = '_';
}

/* A recipe and its overrides may hold secrets. */
static pare_status write_private(const char *path, struct span text) {
    int fd;
    TRY(file_create(&fd, path));
    pare_status status = fchmod(fd, S_IRUSR | S_IWUSR) == 0
                             ? file_write_at(fd, text.text, text.size, 0, path)
                             : fail_errno("cannot write %s", path);
    return file_finish(fd, status, path);
}

/* Slurm reads the whole path as a pattern. As an argument, it needs no quoting besides. */
static const char *output_option(struct plan *plan, const struct batch *batch) {
    char folder[2 * PATH_MAX], *end = folder;
    for (const char *at = plan->folder; *at; *end++ = *at++)
        if (*at == '%')
            *end++ = '%';
    *end = 0;
    return arena_printf(&plan->arena, "--output=%s/" LOG_FOLDER "/%s%s" JOB_LOG_ENDING, folder,
                        batch->task->name, batch->is_array ? ".%a" : "");
}

static pare_status call_sbatch(const char **job, struct submitter *submitter,
                               const struct batch *batch, const char *path, bool holds) {
    struct arena *arena = &submitter->plan->arena;
    struct words words = {0};
    struct buffer output = {0};
    /* sbatch takes a line that begins with #PBS or #BSUB for options, even within quotes. */
    TRY(WORDS_ADD(&words, arena, "sbatch", "--parsable", "--ignore-pbs", "--open-mode=append",
                  output_option(submitter->plan, batch)));
    if (holds)
        TRY(words_add(&words, arena, "--hold"));
    TRY(words_add(&words, arena, path));
    pare_status status = slurm_call(&output, &words);
    size_t digits = status == PARE_OK ? strspn(output.text, "0123456789") : 0;
    if (status == PARE_OK)
        status = digits ? ARENA_PRINTF(arena, *job, "%.*s", (int)digits, output.text)
                        : fail(PARE_BAD_INPUT, "sbatch did not print the number of a job");
    buffer_free(&output);
    TRY(status);
    TRY(words_add(&submitter->jobs, arena, *job));
    return holds ? words_add(&submitter->held, arena, *job) : PARE_OK;
}

static pare_status submit_batch(const char **job, const char **shown, struct submitter *submitter,
                                const struct batch *batch) {
    struct plan *plan = submitter->plan;
    const char *name = batch->task->name, *suffix = batch->is_array ? ".parts" : "";
    char path[PATH_MAX];
    bool waits;
    const char *script;
    TRY(batch_write(&script, &waits, plan, batch));
    if (plan->options->dry_run) {
        *shown = script;
        return ARENA_PRINTF(&plan->arena, *job, "<%s%s>", name, suffix);
    }
    if (plan_interruption(plan))
        return fail(PARE_CANCELLED, "stopped; no job is left in the queue");
    TRY(path_format(path, "%s/" SUBMISSION_FOLDER "/%s%s.sh", plan->folder, name, suffix));
    TRY(write_private(path, (struct span){script, strlen(script)}));
    return error_within(call_sbatch(job, submitter, batch, path, !waits), "%s: cannot submit %s",
                        batch->task->node->place, name);
}

/* Parts go as one array, at the turn of their whole: all that they wait for comes before that. */
static pare_status submit_task(struct submitter *submitter, struct task *task) {
    struct plan *plan = submitter->plan;
    struct batch batch = {.task = task, .tag = submitter->tag};
    const char *array = NULL;
    for (struct task *part = task->parts; part && part < task; part++) {
        if (part->stage.state != PARE_STAGE_PENDING)
            continue;
        batch.is_array = true;
        if (!array)
            TRY(submit_batch(&array, &part->stage.script, submitter, &batch));
        TRY(ARENA_PRINTF(&plan->arena, part->stage.job, "%s_%zu", array, part->number));
    }
    if (task->whole || task->stage.state != PARE_STAGE_PENDING)
        return PARE_OK;
    batch = (struct batch){.task = task, .array = array, .tag = submitter->tag};
    return submit_batch(&task->stage.job, &task->stage.script, submitter, &batch);
}

static pare_status prepare_task(struct plan *plan, struct task *task) {
    if (task->stage.state != PARE_STAGE_PENDING)
        return PARE_OK;
    TRY(launcher_check(plan, task));
    if (plan->options->dry_run)
        return PARE_OK;
    TRY(submission_name_job_log(plan, task));
    remove(task->stage.job_log); /* it tells whether the job has started */
    return prefetch_models(plan, task);
}

static pare_status submit_tasks(struct submitter *submitter) {
    struct plan *plan = submitter->plan;
    for (size_t i = 0; i < plan->task_count; i++)
        TRY(task_take_turn(plan, plan->order[i]));
    if (plan_interruption(plan))
        return fail(PARE_CANCELLED, "stopped before any job was submitted");
    for (size_t i = 0; i < plan->task_count; i++)
        TRY(prepare_task(plan, plan->order[i]));
    for (size_t i = 0; i < plan->task_count; i++)
        TRY(submit_task(submitter, plan->order[i]));
    return PARE_OK;
}

static pare_status call_on_jobs(struct plan *plan, const struct words *command,
                                const struct words *jobs) {
    struct words words = {0};
    TRY(words_add_all(&words, &plan->arena, command->items, command->count));
    for (size_t i = jobs->count; i-- > 0;)
        TRY(words_add(&words, &plan->arena, jobs->items[i]));
    return jobs->count ? slurm_call(NULL, &words) : PARE_OK;
}

static pare_status submit_and_release(struct submitter *submitter) {
    struct plan *plan = submitter->plan;
    char path[PATH_MAX];
    TRY(path_join(path, plan->folder, SUBMITTED_RECIPE));
    TRY(folder_make_parents(path));
    TRY(write_private(path, plan->recipe.text));
    TRY(submit_tasks(submitter));
    TRY(submission_publish(plan, submitter->tag));
    TRY(record_publish_run(plan));
    /* sbatch may accept a job that no node can hold, and then this is the first to complain. */
    return error_within(call_on_jobs(plan, WORDS("scontrol", "release"), &submitter->held), "%s",
                        "Slurm will not release the jobs; check that each fits its partition");
}

pare_status slurm_submit(struct plan *plan) {
    struct submitter submitter = {.plan = plan};
    if (strchr(plan->folder, '\\'))
        return fail(
            PARE_BAD_OPTION,
            "Slurm cannot write logs into %s, which has a backslash; name another folder with -o",
            plan->folder);
    make_tag(&submitter);
    TRY(stages_open(plan));
    if (plan->options->dry_run)
        return submit_tasks(&submitter);
    struct lock lock = {0};
    pare_status status = folder_claim(&lock, plan);
    if (status == PARE_OK)
        status = submit_and_release(&submitter);
    if (status != PARE_OK) {
        char cause[2048];
        snprintf(cause, sizeof cause, "%s", pare_error_message());
        if (call_on_jobs(plan, WORDS("scancel"), &submitter.jobs) != PARE_OK)
            report(plan->reporter, PARE_WARNING, "held jobs named *.%s are left in the queue: %s",
                   submitter.tag, pare_error_message());
        error_set("%s", cause);
    }
    lock_release(&lock);
    return status;
}
