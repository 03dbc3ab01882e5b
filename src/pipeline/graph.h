/* Which task waits for which. */
#ifndef PARE_PIPELINE_GRAPH_H
#define PARE_PIPELINE_GRAPH_H

#include "pipeline/plan.h"

pare_status task_add_edge(struct plan *plan, struct task *task, struct edge edge);

/* Fills plan->producers. Refuses two outputs that are the same, or one inside another. */
pare_status graph_register_outputs(struct plan *plan);

/* Finds the producers of a call's inputs, and adds the edges to them. */
pare_status graph_link_inputs(struct plan *plan, struct task *task);

/* Fills plan->order, which keeps the recipe's as far as it can. Refuses a cycle. */
pare_status graph_sort(struct plan *plan);

/* Whether `path` is `folder`, or lies in it. */
bool path_is_within(const char *path, const char *folder);

#endif
