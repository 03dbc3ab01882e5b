/* A recipe, understood: for each task what to start, what it reads and writes, and what it waits
 * for. Making and checking a plan changes nothing in the run's folder. Every path is absolute and
 * free of links, so two are the same file if they are the same text. */
#ifndef PARE_PIPELINE_PLAN_H
#define PARE_PIPELINE_PLAN_H

#include "base/json.h"
#include "pare/run.h"
#include "pipeline/recipe.h"
#include "pipeline/resources.h"
#include "shell/words.h"

struct input {
    const char *label;   /* its name in the task's identity */
    const char *written; /* as in the recipe; a hub id if it is a model and no folder */
    const char *path;
    const struct node *node;
    bool is_model;
    const char *data_name;       /* that `written` is a place of, if a command reads it as data */
    bool is_pattern;             /* a glob, or a dataset of the hub */
    bool is_hub_data;            /* the second */
    bool holds_outputs;          /* a folder that other tasks write into */
    const struct task *producer; /* NULL if it must exist already */
};

struct setting {
    const pare_recipe_option *option;
    const char *value; /* NULL for a flag */
    const struct node *node;
};

/* A task with its references replaced. One that uses results is incomplete until they exist, and is
 * then made again. */
struct call {
    struct words arguments;   /* the program first */
    struct words environment; /* NAME=VALUE, on top of ours */
    struct setting *settings; /* of a command */
    size_t setting_count;
    struct input *inputs;
    size_t input_count;
    bool incomplete;
};

struct edge {
    struct task *task;
    bool takes_data; /* an output or the result; otherwise it only comes after */
};

struct task {
    const char *name;
    const char *home; /* where in the run's folder a command writes by default */
    const struct node *node;
    const pare_recipe_command *command; /* NULL for a script */
    bool skip, allow_to_fail, always_runs;
    struct node outputs; /* a map from names to paths */
    enum {
        OUTPUTS_UNREAD,
        OUTPUTS_IN_HAND,
        OUTPUTS_READ
    } reading;
    struct call call;
    struct edge *edges; /* to the tasks that it waits for */
    size_t edge_count;
    struct resources resources;

    /* See parts.h. In plan->tasks, a whole comes right after its parts. */
    struct task *whole, *parts;
    size_t part_count, number;
    const char *item;

    pare_stage stage;
    json_t *manifest; /* the latest, or NULL */
    bool has_begun;   /* in this folder, also if the manifest is damaged */
};

struct plan {
    struct arena arena;
    const pare_run_options *options;
    const pare_reporter *reporter;
    struct recipe recipe;
    const char *job_name, *folder, *recipe_folder;
    struct task *tasks;  /* as in recipe.tasks */
    struct task **order; /* each after those that it waits for */
    size_t task_count;
    json_t *producers;     /* the number of the task that writes each output, by its path */
    json_t *revisions;     /* of hub models, by their id */
    json_t *hashes;        /* of the files read so far, by what stat says of them */
    size_t expansion;      /* the work that references have caused */
    size_t nested_outputs; /* the calls of task_read_outputs that are under way */
    bool tasks_are_read;
    bool has_deadline;           /* in a batch job with a time limit */
    double stop_time, kill_time; /* by omp_get_wtime */
};

static inline bool plan_is_on_slurm(const struct plan *plan) {
    return plan->options->slurm || plan->options->job;
}

/* Whether turns only find out what has to run. */
static inline bool plan_only_looks(const struct plan *plan) {
    return plan->options->dry_run || plan->options->slurm;
}

/* One without tasks, which must not outlive `plan`. */
static inline struct plan plan_in_same_folder(const struct plan *plan) {
    return (struct plan){.options = plan->options,
                         .reporter = plan->reporter,
                         .job_name = plan->job_name,
                         .folder = plan->folder};
}

/* `plan` starts zeroed, and is to be closed in any case. */
pare_status plan_make(struct plan *plan, const pare_run_options *options,
                      const pare_reporter *reporter);
void plan_close(struct plan *plan);

/* As plan_make, but it stops at the run's folder, and reads no task. */
pare_status plan_locate(struct plan *plan, const pare_run_options *options,
                        const pare_reporter *reporter);

/* Refuses every option, input and output that can be refused before anything runs. */
pare_status plan_check(struct plan *plan);

/* NULL if there is no such task. */
struct task *plan_task(const struct plan *plan, const char *name);

/* Fills task->outputs, unless that was done. */
pare_status task_read_outputs(struct plan *plan, struct task *task);

/* The absolute, link-free form of a path that need not exist. */
pare_status plan_resolve(const char **path, struct plan *plan, const struct node *node,
                         const char *written);

#endif
