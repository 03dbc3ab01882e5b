#include "train/placement.h"

#include "backend/training.h"

bool parameter_can_be_cut(const struct parameter *parameter) {
    return parameter->kind == PARAMETER_WEIGHTS || parameter->kind == PARAMETER_EMBEDDING;
}

struct slice slice_of(const struct parameter *parameter, size_t rank, size_t ranks) {
    size_t count = parameter_count(parameter);
    if (!parameter_can_be_cut(parameter))
        return (struct slice){.count = count, .room = round_up(count, MOMENT_BLOCK)};
    size_t room = round_up(divide_up(count, ranks), MOMENT_BLOCK), first = rank * room;
    return (struct slice){first, size_min(room, count - size_min(first, count)), .room = room};
}

void place_slices(struct parameters *parameters) {
    const struct comm *comm = parameters->comm;
    bool shards = parameters->sharding != SHARD_NOTHING;
    for (size_t i = 0; i < parameters->count; i++) {
        struct parameter *parameter = &parameters->items[i];
        parameter->own = slice_of(parameter, shards ? comm->rank : 0, shards ? comm->size : 1);
        parameter->is_sharded = shards && parameter_can_be_cut(parameter);
        parameter->is_transient = parameter->is_sharded &&
                                  parameters->sharding == SHARD_EVERYTHING &&
                                  parameter->block < parameters->model->block_count;
    }
}

static size_t whole_room(const struct parameters *parameters, const struct parameter *parameter) {
    return parameter->own.room * (parameter->is_sharded ? parameters->comm->size : 1);
}

/* What the parameters take turns in, at the start of the pools. */
struct commons {
    size_t values;    /* of the largest sharded weights */
    size_t gradients; /* of the largest block's transient ones */
};

static struct commons measure_commons(const struct parameters *parameters) {
    struct commons commons = {0};
    for (size_t i = 0, in_block = 0; i < parameters->count; i++) {
        const struct parameter *parameter = &parameters->items[i];
        size_t room = whole_room(parameters, parameter);
        in_block = i && parameter->block == parameter[-1].block ? in_block : 0;
        if (parameter_borrows_values(parameter))
            commons.values = size_max(commons.values, room);
        if (parameter->is_transient)
            commons.gradients = size_max(commons.gradients, in_block += room);
    }
    return commons;
}

/* NULL while there is no pool. */
static float *at(float *pool, size_t offset) {
    return pool ? pool + offset : NULL;
}

static float *take(float *pool, size_t *used, size_t count) {
    *used += count;
    return at(pool, *used - count);
}

struct pools place_in_pools(const struct parameters *parameters) {
    const struct commons commons = measure_commons(parameters);
    const size_t ranks = parameters->comm->size;
    float *values = parameters->values, *gradients = parameters->gradients;
    /* One block's gradients are found while those of the one before travel, and arrive. */
    struct pools used = {commons.values,
                         .gradients = 2 * commons.gradients + commons.gradients / ranks};
    for (size_t i = 0, in_block = 0; i < parameters->count; i++) {
        struct parameter *p = &parameters->items[i];
        size_t room = whole_room(parameters, p);
        in_block = i && p->block == p[-1].block ? in_block : 0;
        p->values = parameter_borrows_values(p) ? values : take(values, &used.values, room);
        p->own.values = parameter_borrows_values(p) ? take(values, &used.values, p->own.room)
                                                    : at(p->values, p->own.first);
        if (p->is_transient) {
            p->incoming = at(gradients, 2 * commons.gradients + in_block / ranks);
            p->gradients = take(at(gradients, p->block % 2 * commons.gradients), &in_block, room);
        } else {
            p->gradients = take(gradients, &used.gradients, room);
        }
        p->own.gradients =
            p->is_sharded ? take(gradients, &used.gradients, p->own.room) : p->gradients;
        if (!parameter_is_quantized(p))
            continue;
        size_t scale_bytes = weights_scale_bytes(&p->linear->stored.weights);
        if (scale_bytes && parameters->block_scales)
            p->block_scales = parameters->block_scales + used.block_scales;
        used.block_scales += scale_bytes;
        used.codes = size_max(used.codes, weights_bytes(&p->linear->stored.weights));
    }
    return used;
}
