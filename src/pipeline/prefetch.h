/* Ranks and batch jobs must not download: they would race, and a node may have no network. */
#ifndef PARE_PIPELINE_PREFETCH_H
#define PARE_PIPELINE_PREFETCH_H

#include "pipeline/plan.h"

/* Brings a command's hub models into the hub's cache, and the bases of its adapters. */
pare_status prefetch_models(const struct plan *plan, const struct task *task);

/* Whether that is all that the task needs of the hub. A dataset comes file by file as it is read,
 * and nothing is known of a script. */
bool prefetch_suffices(const struct task *task);

#endif
