/* The tensors of a mixture of experts: reading them, and selecting from them. */
#include "model/blocks/moe_block.h"
#include "model/config.h"
#include "model/narrowing.h"
#include "model/uneven.h"

#define MOST_EXPERTS ((size_t)1 << 16)

pare_status moe_check(const struct moe_shape *shape) {
    const struct router *router = &shape->router;
    size_t eligible = router->experts;
    if (router->experts > MOST_EXPERTS)
        return fail(PARE_UNSUPPORTED, "a layer may have %zu experts at most", MOST_EXPERTS);
    if (router->groups > 1) {
        if (router->experts % router->groups || router->experts < 2 * router->groups ||
            router->picked_groups > router->groups)
            return fail(PARE_BAD_INPUT, "n_group must divide the experts into groups of two or "
                                        "more, and be at least topk_group");
        eligible = eligible / router->groups * router->picked_groups;
    }
    if (router->picks > eligible)
        return fail(PARE_BAD_INPUT,
                    "num_experts_per_tok is %zu, but there are only %zu to pick from",
                    router->picks, eligible);
    return PARE_OK;
}

const struct moe_shape *moe_shape_of(const struct block *block) {
    return shape_of(block);
}

static void declare_axes(struct moe_block *self) {
    const struct moe_shape *shape = &self->shape;
    const struct router *router = &shape->router;
    const char *const *keys = self->names->keys;
    size_t groups = size_max(router->groups, 1), size = router->experts / groups;
    size_t least =
        groups > 1 ? size_max(divide_up(router->picks, router->picked_groups), 2) : router->picks;
    struct axis *axes = self->block.axes;
    axes[0] =
        (struct axis){keys[0], "num_moe_experts", size, groups, size >= 64 ? 8 : 1, .least = least};
    axes[1] = (struct axis){keys[1], "moe_ffn_hidden_size", shape->expert.inner, router->experts,
                            .states_run = true};
    axes[2] = (struct axis){keys[2],
                            "moe_shared_expert_intermediate_size",
                            shape->shared.inner,
                            1,
                            .states_run = true,
                            .is_apart = true};
    self->block.axis_count = 2 + router->has_shared;
}

pare_status moe_keep_parts(struct block *copy, size_t routed, struct arena *arena) {
    struct moe_block *self = (struct moe_block *)copy;
    const struct moe_shape *shape = &self->shape;
    size_t each = mlp_readers(&shape->expert) + 1;
    copy->vectors = self->vectors;
    TRY(ARENA_ALLOC(arena, copy->parts, copy->part_count = routed + shape->router.has_shared));
    TRY(ARENA_ALLOC(arena, copy->linears, copy->linear_count = copy->part_count * each));
    for (size_t i = 0; i < copy->part_count; i++)
        TRY(mlp_make_part(&copy->parts[i], arena, copy, copy->linears + i * each,
                          i < routed ? &shape->expert : &shape->shared));
    return PARE_OK;
}

/* Fills in all that follows from the shape. The parts and their linears are new, and blank. */
static pare_status declare(struct moe_block *self, struct arena *arena) {
    const struct moe_shape *shape = &self->shape;
    struct block *block = &self->block;
    block->vector_count = VECTORS;
    block->picks = router_picks(&shape->router);
    block->idle_weights = (shape->router.experts - shape->router.picks) *
                          (widened(&shape->expert) + shape->expert.inner) * block->width;
    declare_axes(self);
    return moe_keep_parts(block, shape->router.experts, arena);
}

/* An expert takes the names of the one that had its place. */
static pare_status narrow_part(struct block *copy, struct narrowing *n, const struct block *old,
                               size_t index) {
    const struct moe_shape *shape = shape_of(copy);
    const uint32_t *experts = n->entries[ROUTER].places;
    bool is_shared = index == shape->router.experts;
    size_t each = block_part_linears(old), namesake = is_shared ? old->part_count - 1 : index;
    size_t origin = experts && !is_shared ? experts[index] : namesake;
    size_t count = mlp_shape_of(copy->parts[index])->inner;
    uint32_t *places = NULL;
    if (experts)
        TRY(ARENA_ALLOC(n->arena, places, count));
    for (size_t i = 0; places && i < count; i++)
        places[i] = n->inner.places[index * shape->expert.inner + i] -
                    (uint32_t)(origin * shape_of(old)->expert.inner);
    copy->parts[index]->name = old->parts[namesake]->name;
    for (size_t i = 0, at = index * each; i < each; i++, at++) {
        copy->linears[at] = old->linears[namesake * each + i];
        n->origins[at] = origin * each + i;
        (i + 1 < each ? n->rows : n->columns)[at] = (struct selection){places, count};
    }
    return PARE_OK;
}

pare_status moe_narrow(struct block *copy, struct narrowing *n) {
    struct moe_block *self = (struct moe_block *)copy, old = *self;
    struct moe_shape *shape = &self->shape;
    struct selection *experts = &n->entries[ROUTER];
    shape->router.experts = n->sizes[0] * copy->axes[0].runs;
    shape->expert.inner = n->sizes[1];
    shape->shared.inner = n->sizes[2];
    TRY(declare(self, n->arena));
    TRY(selection_units(experts, (struct selection){n->inner.places, axis_units(copy, 1)},
                        n->sizes[1], old.shape.expert.inner, n->arena));
    n->entries[SCORE_BIAS] = *experts;
    for (size_t i = 0; i < copy->part_count; i++)
        TRY(narrow_part(copy, n, &old.block, i));
    if (!experts->places || !shape->router.bias)
        return PARE_OK;
    float *bias;
    TRY(ARENA_ALLOC(n->arena, bias, experts->count));
    for (size_t i = 0; i < experts->count; i++)
        bias[i] = shape->router.bias[experts->places[i]];
    shape->router.bias = bias;
    return PARE_OK;
}

/* The host chooses the experts, and so has a copy. */
static pare_status read_bias(struct builder *builder, struct moe_block *self) {
    struct router *router = &self->shape.router;
    struct vector *vector = &self->vectors[SCORE_BIAS];
    float *bias;
    TRY(builder_tensor(builder, vector, self->vectors[ROUTER].module, self->names->bias, 1,
                       &router->experts));
    TRY(ARENA_ALLOC(&builder->model->arena, bias, router->experts));
    vector->is_never_trained = true;
    router->bias = bias;
    if (vector->stored.codes)
        weights_decode(bias, &vector->stored);
    return PARE_OK;
}

static pare_status read_router(struct builder *builder, struct moe_block *self) {
    const struct router *router = &self->shape.router;
    for (size_t i = 0; i <= router->gates_shared; i++) {
        const char *module;
        TRY(ARENA_PRINTF(&builder->model->arena, module, "%s.%s", self->block.name,
                         i ? self->names->shared_gate : "gate"));
        TRY(builder_tensor(builder, &self->vectors[ROUTER + i], module, "weight", 2,
                           (size_t[]){i ? 1 : router->experts, self->block.width}));
        self->vectors[ROUTER + i].reads_stream = true;
    }
    self->vectors[ROUTER].is_router = true;
    return self->names->bias ? read_bias(builder, self) : PARE_OK;
}

static pare_status read_experts(struct builder *builder, const struct moe_block *self) {
    const struct block *block = &self->block;
    struct arena *arena = &builder->model->arena;
    for (size_t i = 0; i < block->part_count; i++) {
        struct block *part = block->parts[i];
        TRY(i < self->shape.router.experts
                ? ARENA_PRINTF(arena, part->name, "%s.experts.%zu", block->name, i)
                : ARENA_PRINTF(arena, part->name, "%s.%s", block->name, self->names->shared));
        TRY(mlp_read_linears(builder, part, self->names->mlp.linears));
    }
    return PARE_OK;
}

pare_status add_moe(struct builder *builder, const char *layer, const struct moe_names *names,
                    const struct moe_shape *shape) {
    struct moe_shape own = *shape;
    const struct own_size sizes[] = {{names->keys[0], &own.router.experts, MOST_EXPERTS},
                                     {names->keys[1], &own.expert.inner, CONFIG_MAX_SIZE},
                                     {names->keys[2], &own.shared.inner, CONFIG_MAX_SIZE}};
    const char *module;
    bool is_absent;
    TRY(uneven_section(&is_absent, builder, &moe_kind, sizes, COUNT_OF(sizes)));
    TRY(within_entry(builder, moe_check(&own)));
    if (is_absent)
        return PARE_OK;
    TRY(ARENA_PRINTF(&builder->model->arena, module, "%s.%s", layer, names->mlp.module));
    struct moe_block *self = builder_add_block(builder, &moe_kind, module);
    if (!self)
        return PARE_NO_MEMORY;
    self->names = names;
    self->shape = own;
    self->shape.router.has_shared = names->shared;
    self->shape.router.gates_shared = names->shared_gate;
    TRY(declare(self, &builder->model->arena));
    TRY(read_experts(builder, self));
    TRY(read_router(builder, self));
    return builder_norm(builder, &self->vectors[NORM], layer, names->mlp.norm, self->block.width);
}
