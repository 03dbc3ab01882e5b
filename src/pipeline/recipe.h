/* A recipe's file, brought into one shape and with its overrides applied. */
#ifndef PARE_PIPELINE_RECIPE_H
#define PARE_PIPELINE_RECIPE_H

#include "pare/context.h"
#include "pipeline/node.h"
#include "text/buffer.h"

/* All four nodes are maps. */
struct recipe {
    struct node *root, *pipeline, *variables;
    struct node *tasks; /* by name, in the order in which they were written or numbered */
    struct span text;   /* of the file */
};

/* Errors call the file `name`. */
pare_status recipe_read(struct recipe *recipe, struct arena *arena, const char *path,
                        const char *name, pare_names overrides);

/* Whether a name is task_N. */
bool is_numbered(const char *name);

/* Letters, digits, dashes and underscores: what names a task, and the parts of a reference. */
extern const char name_letters[];

#endif
