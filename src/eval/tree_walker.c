#include "eval/tree_walker.h"

#include <math.h>

#include "eval/scores.h"

/* The nodes of a pass are as many as fit this much cache, within these bounds. */
#define CACHE_BYTES (128 * MIB)
#define LEAST_NODES ((size_t)4)
#define MOST_NODES ((size_t)64)

struct tree_walker {
    struct model *model;
    const struct prefix_tree *tree;
    struct meter *meter;
    struct activations *activations;
    float *cache, *scratch;
    int32_t *ids;
    uint32_t *positions, *slots;
    struct segment segments[MOST_NODES];
};

static const struct tree_node *step_node(const struct prefix_tree *tree,
                                         const struct tree_pass *pass, size_t step) {
    return &tree->nodes[tree->steps[pass->first_step + step]];
}

static pare_status prepare(struct tree_walker *walker, struct prefix_tree *tree) {
    const struct model *model = walker->model;
    size_t lane_floats = 1;
    for (size_t i = 0; i < model->block_count; i++)
        lane_floats = size_max(lane_floats, block_lane_floats(model->blocks[i], tree->depth));
    size_t fitting = CACHE_BYTES / sizeof(float) / lane_floats;
    TRY(prefix_tree_plan(tree, size_min(size_max(fitting, LEAST_NODES), MOST_NODES)));
    if (tree->lanes * tree->depth > UINT32_MAX)
        return fail(PARE_BAD_INPUT, "%zu sequences of %zu tokens are too many for one cache",
                    tree->lanes, tree->depth);
    TRY(activations_open(walker->activations, model->backend, model->width, tree->tokens,
                         size_max(tree->most_tokens, PASS_TOKENS)));
    TRY(ALLOC(walker->ids, tree->most_tokens));
    TRY(ALLOC(walker->positions, tree->most_tokens));
    TRY(ALLOC(walker->slots, tree->most_tokens));
    TRY(DEVICE_ALLOC(model->backend, walker->cache, tree->lanes * lane_floats));
    return DEVICE_ALLOC(model->backend, walker->scratch,
                        model_scratch_floats(model, tree->most_tokens));
}

static pare_status embed(const struct tree_walker *walker, const struct tree_pass *plan) {
    for (size_t i = 0, token = 0; i < plan->steps; i++) {
        const struct tree_node *node = step_node(walker->tree, plan, i);
        for (size_t position = node->start; position < node->end; position++)
            walker->ids[token++] = token_at(node->leaves->continuation, position);
    }
    TRY(model_embed(walker->model, activations_at(walker->activations, plan->first_token),
                    walker->ids, plan->tokens));
    return activations_keep(walker->activations, plan->first_token, plan->tokens);
}

static struct pass make_pass(struct tree_walker *walker, const struct tree_pass *plan) {
    const struct prefix_tree *tree = walker->tree;
    for (size_t i = 0, token = 0; i < plan->steps; i++) {
        const struct tree_node *node = step_node(tree, plan, i);
        size_t first_slot = node->lane * tree->depth;
        walker->segments[i] =
            (struct segment){token, node->end - node->start, first_slot, .keys = node->end};
        for (size_t position = node->start; position < node->end; position++, token++) {
            walker->positions[token] = (uint32_t)position;
            walker->slots[token] = (uint32_t)(first_slot + position);
        }
    }
    return (struct pass){
        .backend = walker->model->backend,
        .residual = activations_at(walker->activations, plan->first_token),
        .tokens = plan->tokens,
        .positions = walker->positions,
        .segments = walker->segments,
        .segment_count = plan->steps,
        .scratch = walker->scratch,
        .cache = walker->cache,
        .cache_slots = tree->lanes * tree->depth,
        .lane_slots = tree->depth,
        .slots = walker->slots,
    };
}

static pare_status run_pass(struct tree_walker *walker, const struct block *block,
                            const struct tree_pass *plan) {
    const struct prefix_tree *tree = walker->tree;
    struct pass pass = make_pass(walker, plan);
    for (size_t i = 0; block->kind->fork && i < plan->steps; i++) {
        const struct tree_node *node = step_node(tree, plan, i),
                               *parent = &tree->nodes[node->parent];
        if (node->start && node->lane != parent->lane)
            TRY(block->kind->fork(block, &pass, node->lane * tree->depth,
                                  parent->lane * tree->depth, node->start));
    }
    float amax = 0;
    TRY(activations_fetch(walker->activations, plan->first_token, plan->tokens));
    TRY(block->kind->forward(block, &pass));
    TRY(RUN(pass.backend, raise_amax, &amax, pass.residual, plan->tokens * block->width));
    if (!isfinite(amax))
        return fail_not_finite(walker->model, block);
    TRY(activations_keep(walker->activations, plan->first_token, plan->tokens));
    return meter_advance(walker->meter, plan->tokens * block_active_weights(block));
}

static pare_status run_block(struct tree_walker *walker, struct block *block) {
    /* Passes are short, so experts are not loaded again for each. */
    pare_status status = block_load_whole(block, walker->model->backend);
    for (size_t i = 0; status == PARE_OK && i < walker->tree->pass_count; i++)
        status = run_pass(walker, block, &walker->tree->passes[i]);
    block_unload(block, walker->model->backend);
    return status;
}

pare_status walk_tree(struct model *model, struct prefix_tree *tree, struct meter *meter,
                      struct activations *result) {
    struct tree_walker walker = {
        .model = model, .tree = tree, .meter = meter, .activations = result};
    pare_status status = prepare(&walker, tree);
    for (size_t i = 0; status == PARE_OK && i < tree->pass_count; i++)
        status = embed(&walker, &tree->passes[i]);
    for (size_t i = 0; status == PARE_OK && i < model->block_count; i++)
        status = run_block(&walker, model->blocks[i]);
    RUN(model->backend, release, walker.cache);
    RUN(model->backend, release, walker.scratch);
    mem_free(walker.ids);
    mem_free(walker.positions);
    mem_free(walker.slots);
    return status;
}
