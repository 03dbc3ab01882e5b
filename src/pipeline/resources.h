/* What a task asks of a cluster: its slurm_config over the pipeline's, and its count of ranks. */
#ifndef PARE_PIPELINE_RESOURCES_H
#define PARE_PIPELINE_RESOURCES_H

#include "pipeline/node.h"
#include "shell/words.h"

struct plan;
struct task;

/* Zero and NULL leave the choice to the cluster. Texts but the container's need no quoting. */
struct resources {
    size_t nodes, tasks_per_node, cpus_per_task, gpus_per_node, segment;
    const char *partition, *account, *qos, *time, *memory;
    const char *container;
    struct words mounts, srun_arguments;
    bool requeue;
    size_t max_requeues, save_seconds;
    size_t *array, array_count, max_parallel;
    size_t ranks; /* the processes that do the task, which may be fewer than are allocated */
};

/* Only a run on Slurm reads slurm_config: a cluster's sizes would swamp one machine. */
pare_status resources_read(struct resources *resources, struct plan *plan, const struct node *task);

/* Settles the ranks and the allocation, once the task's command is known. */
pare_status resources_fit(struct plan *plan, struct task *task);

/* Slurm's forms, from MINUTES to DAYS-HOURS:MINUTES:SECONDS. Without a limit, *seconds is 0. */
bool parse_slurm_time(size_t *seconds, const char *text);

#endif
