/* What a run on Slurm keeps in stages/slurm/. Each file has one writer, so no lock guards them.
 *
 *   .submission.json   the tasks, their edges and their jobs
 *   .recipe.yaml       the recipe as it was submitted, which is what the jobs read
 *   NAME.sh            a batch script
 *   NAME.json          a task's outcome in this submission. Its manifest may be an older one's
 */
#ifndef PARE_PIPELINE_SUBMISSION_H
#define PARE_PIPELINE_SUBMISSION_H

#include "pipeline/record.h"

#define SUBMISSION_FOLDER STAGE_FOLDER "/slurm"
#define JOB_LOG_ENDING ".slurm.log"
#define SUBMITTED_RECIPE SUBMISSION_FOLDER "/.recipe.yaml"

struct submission {
    /* Only its tasks' names, edges and stages: it needs neither the recipe nor the inputs. */
    struct plan *plan;
    json_t *contents;
    size_t user, save_seconds; /* the second is the most that a task asks for */
    const char *tag;           /* that the names of its jobs end with */
};

bool submission_exists(const struct plan *plan);
pare_status submission_remove(const struct plan *plan);
pare_status submission_publish(const struct plan *plan, const char *tag);

/* Gives `plan`, which has its folder and no tasks, those of the submission. The submission is to be
 * closed in any case, and the plan may outlive it. */
pare_status submission_open(struct submission *submission, struct plan *plan);
void submission_close(struct submission *submission);

/* Where Slurm writes what the task's job prints. */
pare_status submission_name_job_log(struct plan *plan, struct task *task);

pare_status outcome_publish(const struct plan *plan, const struct task *task);

/* Sets the stage of a task with a job to its outcome; to pending, and no reason, if it has none. */
pare_status outcome_load(struct plan *plan, struct task *task);

#endif
