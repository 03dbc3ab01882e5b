/* A task with for_each, or with an array, becomes one task for each item, named TASK.NUMBER, and
 * the whole: a task that starts nothing, follows its parts, and is what all others wait for. */
#ifndef PARE_PIPELINE_PARTS_H
#define PARE_PIPELINE_PARTS_H

#include "pipeline/plan.h"

#define MAX_PARTS 1000 /* Slurm's default for the size of an array */

/* Fills plan->tasks with names, nodes and resources, and adds the parts to recipe.tasks. */
pare_status parts_make_tasks(struct plan *plan);

/* The whole's turn, once its parts are done or one has failed. */
pare_status parts_gather(struct plan *plan, struct task *whole);

#endif
