/* A recipe's file, brought into one shape and with its overrides applied. */
#ifndef PARE_PIPELINE_RECIPE_H
#define PARE_PIPELINE_RECIPE_H

#include "pare/context.h"
#include "pipeline/node.h"

/* All four are maps. */
struct recipe {
    struct node *root, *pipeline, *variables;
    struct node *tasks; /* by name, in the order in which they were written or numbered */
};

pare_status recipe_read(struct recipe *recipe, struct arena *arena, const char *path,
                        pare_names overrides);

/* Whether a name is task_N. */
bool is_numbered(const char *name);

/* Letters, digits, dashes and underscores: what names a task, and the parts of a reference. */
extern const char name_letters[];

#endif
