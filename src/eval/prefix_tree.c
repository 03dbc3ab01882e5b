#include "eval/prefix_tree.h"

#include <stdlib.h>

static size_t shared_tokens(const struct continuation *a, const struct continuation *b) {
    size_t limit = size_min(input_length(a), input_length(b));
    size_t count = a->context == b->context ? size_min(a->context_length, b->context_length) : 0;
    while (count < limit && token_at(a, count) == token_at(b, count))
        count++;
    return count;
}

static int compare_leaves(const void *left, const void *right) {
    const struct continuation *a = ((const struct leaf *)left)->continuation;
    const struct continuation *b = ((const struct leaf *)right)->continuation;
    size_t shared = shared_tokens(a, b);
    if (shared < input_length(a) && shared < input_length(b))
        return token_at(a, shared) < token_at(b, shared) ? -1 : 1;
    if (input_length(a) != input_length(b))
        return input_length(a) < input_length(b) ? -1 : 1;
    return (a > b) - (a < b);
}

void leaves_sort(struct leaf *leaves, const struct continuation *continuations, size_t count) {
    for (size_t i = 0; i < count; i++)
        leaves[i] = (struct leaf){&continuations[i], 0};
    qsort(leaves, count, sizeof *leaves, compare_leaves);
    for (size_t i = 1; i < count; i++)
        leaves[i].shared = shared_tokens(leaves[i - 1].continuation, leaves[i].continuation);
}

static pare_status add_node(struct prefix_tree *tree, struct tree_node node) {
    TRY(RESERVE(tree->nodes, tree->node_capacity, tree->node_count + 1));
    tree->nodes[tree->node_count++] = node;
    tree->tokens += node.end - node.start;
    tree->depth = size_max(tree->depth, node.end);
    return PARE_OK;
}

/* Neighbours stay together if they are the same, or go on alike for long enough. */
static pare_status add_children(struct prefix_tree *tree, size_t parent) {
    const struct leaf *leaf = tree->nodes[parent].leaves;
    const struct leaf *last = leaf + tree->nodes[parent].leaf_count;
    size_t start = tree->nodes[parent].end, first_child = tree->node_count;
    while (leaf < last && input_length(leaf->continuation) == start)
        leaf++;
    while (leaf < last) {
        struct tree_node child = {leaf, 1, start, input_length(leaf->continuation),
                                  .parent = parent};
        while (++leaf < last &&
               leaf->shared >= size_min(start + LEAST_SHARED, input_length(leaf->continuation))) {
            child.leaf_count++;
            child.end = size_min(child.end, leaf->shared);
        }
        TRY(add_node(tree, child));
    }
    tree->nodes[parent].first_child = first_child;
    tree->nodes[parent].child_count = tree->node_count - first_child;
    return PARE_OK;
}

pare_status prefix_tree_build(struct prefix_tree *tree, const struct leaf *leaves, size_t count) {
    TRY(add_node(tree, (struct tree_node){.leaves = leaves, .leaf_count = count}));
    for (size_t i = 0; i < tree->node_count; i++)
        TRY(add_children(tree, i));
    return PARE_OK;
}

/* Both are stacks. Taking the newest node first finishes a branch before others are begun, which
 * keeps few lanes in use. */
struct planner {
    size_t *ready, ready_count;
    size_t *free_lanes, free_count;
};

static void release_children(struct planner *planner, struct tree_node *node) {
    node->waiting = node->child_count;
    for (size_t i = node->child_count; i-- > 0;)
        planner->ready[planner->ready_count++] = node->first_child + i;
}

/* The last child goes on in its parent's lane: its siblings' copies are made before the pass. */
static size_t choose_lane(struct prefix_tree *tree, struct planner *planner, size_t parent) {
    if (parent && --tree->nodes[parent].waiting == 0)
        return tree->nodes[parent].lane;
    return planner->free_count ? planner->free_lanes[--planner->free_count] : tree->lanes++;
}

static void plan_pass(struct prefix_tree *tree, struct planner *planner, struct tree_pass *pass,
                      size_t most_nodes) {
    size_t *steps = tree->steps + pass->first_step;
    while (planner->ready_count && pass->steps < most_nodes) {
        struct tree_node *node = &tree->nodes[planner->ready[planner->ready_count - 1]];
        if (pass->steps && pass->tokens + node->end - node->start > PASS_TOKENS)
            break;
        node->lane = choose_lane(tree, planner, node->parent);
        pass->tokens += node->end - node->start;
        steps[pass->steps++] = planner->ready[--planner->ready_count];
    }
    for (size_t i = pass->steps; i-- > 0;) {
        struct tree_node *node = &tree->nodes[steps[i]];
        release_children(planner, node);
        if (!node->child_count)
            planner->free_lanes[planner->free_count++] = node->lane;
    }
}

static pare_status plan(struct prefix_tree *tree, struct planner *planner, size_t most_nodes) {
    TRY(ALLOC(tree->steps, tree->node_count));
    TRY(ALLOC(tree->passes, tree->node_count));
    TRY(ALLOC(planner->ready, tree->node_count));
    TRY(ALLOC(planner->free_lanes, tree->node_count));
    release_children(planner, tree->nodes);
    for (struct tree_pass pass = {0}; planner->ready_count;) {
        pass = (struct tree_pass){.first_step = pass.first_step + pass.steps,
                                  .first_token = pass.first_token + pass.tokens};
        plan_pass(tree, planner, &pass, most_nodes);
        tree->passes[tree->pass_count++] = pass;
        tree->most_tokens = size_max(tree->most_tokens, pass.tokens);
    }
    return PARE_OK;
}

pare_status prefix_tree_plan(struct prefix_tree *tree, size_t most_nodes) {
    struct planner planner = {0};
    pare_status status = plan(tree, &planner, most_nodes);
    mem_free(planner.ready);
    mem_free(planner.free_lanes);
    return status;
}

void prefix_tree_free(struct prefix_tree *tree) {
    mem_free(tree->nodes);
    mem_free(tree->steps);
    mem_free(tree->passes);
    *tree = (struct prefix_tree){0};
}
