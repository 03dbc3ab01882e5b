/* Replacing <<references>> in a recipe's values. What they stand for is inserted as it is: it is
 * never cut into words, and a result is never searched for more references. */
#ifndef PARE_PIPELINE_REFERENCE_H
#define PARE_PIPELINE_REFERENCE_H

#include "pipeline/plan.h"

struct scope {
    struct plan *plan;
    /* The task whose call is being made. It gains an edge to each task that it refers to, and
     * their outputs as inputs. Without one, results may not be used. */
    struct task *task;
    struct task *part; /* the task whose key this is; if it is a part, <<item>> is its item */
    bool is_input;     /* the value is a path to read, so a whole output need not be an input */
    bool has_results;  /* otherwise a reference to one stays as written, in an incomplete call */
    bool met_result;   /* set when that happens */
    size_t depth;
};

/* The length of the reference, or of the escaped \<<, that `text` begins with; 0 if there is none.
 */
size_t reference_length(const char *text);

/* For text that begins with no reference: refuses it if it begins with half of one. */
pare_status check_plain_text(const struct node *node, const char *text);

/* *text is NULL if a variable in `pattern` is unset. `node` gives errors their place. */
pare_status expand_pattern(const char **text, struct scope *scope, const struct node *node,
                           const char *pattern);

/* As expand_pattern, for a node that is one value, null or NULL. */
pare_status expand_text(const char **text, struct scope *scope, const struct node *node);

/* Replaces a node that is nothing but a reference to a variable by that variable, which may be a
 * list or a map. */
pare_status follow_variable(const struct node **node, const struct scope *scope);

/* Adds a list's values, or a single one, but for those that are unset. */
pare_status expand_list(struct words *values, struct scope *scope, const struct node *node);

/* Leaves *flag alone if the value is unset. */
pare_status expand_flag(bool *flag, struct scope *scope, const struct node *node);

#endif
