/* The inputs of some continuations as a tree, and a plan for running it through one block.
 *
 * A node runs in a lane of the block's cache, which first gets a copy of its parent's lane. So a
 * node runs in a later pass than its parent, and a pass gathers nodes from many branches. */
#ifndef PARE_EVAL_PREFIX_TREE_H
#define PARE_EVAL_PREFIX_TREE_H

#include "eval/likelihood.h"

/* Fewer shared tokens than this cost less to repeat than a lane costs to copy. */
#define LEAST_SHARED ((size_t)4)

/* Enough rows to keep the kernels busy, and few enough to stay in the caches. A longer node gets a
 * pass to itself. */
#define PASS_TOKENS ((size_t)512)

struct leaf {
    const struct continuation *continuation;
    size_t shared; /* input tokens in common with the leaf before */
};

/* Fills in a leaf for each continuation, in the order of their inputs. */
void leaves_sort(struct leaf *leaves, const struct continuation *continuations, size_t count);

struct tree_node {
    const struct leaf *leaves; /* those whose inputs pass through it */
    size_t leaf_count;
    size_t start, end; /* the positions of its tokens */
    size_t parent, first_child, child_count;
    /* Of the plan: */
    size_t lane;
    size_t waiting; /* children that have no lane yet */
};

struct tree_pass {
    size_t first_step, steps;
    size_t first_token, tokens;
};

/* Zeroed, it is ready to be built or freed. Node 0 is the root, which has no tokens. */
struct prefix_tree {
    struct tree_node *nodes;
    size_t node_count, node_capacity;
    size_t tokens, depth;
    /* The plan. Tokens are numbered in the order of its steps. */
    size_t *steps; /* every node but the root */
    struct tree_pass *passes;
    size_t pass_count, most_tokens;
    size_t lanes;
};

/* `leaves` is any run of sorted ones. */
pare_status prefix_tree_build(struct prefix_tree *tree, const struct leaf *leaves, size_t count);

/* A pass takes `most_nodes` at most. */
pare_status prefix_tree_plan(struct prefix_tree *tree, size_t most_nodes);

void prefix_tree_free(struct prefix_tree *tree);

#endif
