/* What decides whether a task must run again. */
#ifndef PARE_PIPELINE_IDENTITY_H
#define PARE_PIPELINE_IDENTITY_H

#include "pipeline/plan.h"

/* Fills a flat object with the task's options and the hashes of its inputs. A command's holds no
 * paths, so a run's folder may be moved. */
pare_status identity_fill(json_t *identity, struct plan *plan, const struct task *task);

/* Fills an object with the path of each output that exists, by its name, and if `hashed` with its
 * hash. With `hashed`, one that is missing is an error. */
pare_status outputs_describe(json_t *outputs, struct plan *plan, const struct task *task,
                             bool hashed);

/* Whether a command's output is there, but no longer what the command wrote. That may be the user's
 * work, so it is an error unless the run may overwrite. */
pare_status output_was_altered(bool *altered, struct plan *plan, const struct task *task,
                               const struct entry *output);

/* Why the task must run; NULL if what its manifest tells of still holds. */
pare_status reason_to_run(const char **reason, struct plan *plan, const struct task *task,
                          const json_t *identity);

#endif
