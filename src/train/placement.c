#include "train/placement.h"

#include <stdlib.h>

#include "backend/training.h"

/* Cuts fall between blocks of moments, and so between those of NVFP4. */
static struct slice slice_of(size_t count, size_t rank, size_t ranks) {
    size_t room = round_up(divide_up(count, ranks), MOMENT_BLOCK), first = rank * room;
    return (struct slice){first, size_min(room, count - size_min(first, count)), .room = room};
}

void place_slices(struct parameters *parameters) {
    for (struct parameter *p = parameters->items; p < parameters->items + parameters->count; p++) {
        bool is_large = p->kind == PARAMETER_WEIGHTS || p->kind == PARAMETER_EMBEDDING;
        p->is_transient = is_large && parameters->sharding == SHARD_EVERYTHING &&
                          p->block < parameters->model->block_count;
        p->is_sharded = p->is_transient ||
                        (is_large && parameters->sharding != SHARD_NOTHING && p->holders->size > 1);
        p->is_borrowed = p->kind == PARAMETER_WEIGHTS && (p->is_sharded || parameters->source);
        p->own = p->is_sharded ? slice_of(parameter_count(p), p->holders->rank, p->holders->size)
                               : slice_of(parameter_count(p), 0, 1);
    }
}

static void localize(struct parameter *p, const struct holding *holding, const struct model *part) {
    const struct weights *shape = &part->embedding.weights;
    p->excerpt = holding->excerpt;
    p->holders = holding->holders;
    p->block = holding->block;
    if (p->vector) {
        p->vector = holding->own;
        shape = &p->vector->stored;
    } else if (p->kind == PARAMETER_EMBEDDING) {
        p->linear = part->tied ? part->head->linears : NULL;
    } else {
        p->linear = holding->own;
        shape = &p->linear->stored.weights;
    }
    size_t each = p->kind == PARAMETER_LOG_SCALES ? NVFP4_BLOCK : 1;
    p->excerpt = excerpt_scaled(p->excerpt, 1, each);
    p->rows = shape->rows;
    p->columns = shape->columns / each;
}

static pare_status take_part(struct parameters *own) {
    const struct parameters *whole = own->whole;
    TRY(model_divide(&own->model, whole->model, own->mesh));
    TRY(ALLOC(own->items, whole->count));
    for (size_t i = 0, cursor = 0; i < whole->count; i++) {
        struct parameter p = whole->items[i];
        const void *origin = p.vector ? (void *)p.vector : p.linear;
        const struct holding *holding = model_holding(
            own->model, p.kind == PARAMETER_EMBEDDING ? &whole->model->embedding : origin, &cursor);
        if (!holding)
            continue;
        localize(&p, holding, own->model);
        own->items[own->count++] = p;
    }
    place_slices(own);
    return PARE_OK;
}

pare_status parameters_divide(struct parameters *own, const struct parameters *whole,
                              struct mesh *mesh, enum sharding sharding) {
    *own = (struct parameters){.whole = whole, .mesh = mesh, .sharding = sharding};
    return take_part(own);
}

pare_status parameters_mirror(struct parameters *mirror, const struct parameters *source,
                              struct mesh *mesh) {
    *mirror = (struct parameters){.whole = source->whole, .source = source, .mesh = mesh};
    return take_part(mirror);
}

static int by_index(const void *index, const void *parameter) {
    size_t wanted = *(const size_t *)index, own = ((const struct parameter *)parameter)->index;
    return (wanted > own) - (wanted < own);
}

const struct parameter *parameters_find(const struct parameters *parameters, size_t index) {
    return bsearch(&index, parameters->items, parameters->count, sizeof *parameters->items,
                   by_index);
}

static size_t whole_room(const struct parameter *parameter) {
    return parameter->own.room * (parameter->is_sharded ? parameter->holders->size : 1);
}

/* What the parameters take turns in, at the start of the pools. */
struct commons {
    size_t values;              /* of the largest borrowed weights */
    size_t gradients, incoming; /* of the largest block's transient ones, and of their slices */
};

static struct commons measure_commons(const struct parameters *parameters) {
    struct commons commons = {0};
    for (size_t i = 0, in_block = 0, slices = 0; i < parameters->count; i++) {
        const struct parameter *p = &parameters->items[i];
        if (i && p->block != p[-1].block)
            in_block = slices = 0;
        if (p->is_borrowed)
            commons.values = size_max(commons.values, whole_room(p));
        if (p->is_transient) {
            commons.gradients = size_max(commons.gradients, in_block += whole_room(p));
            commons.incoming = size_max(commons.incoming, slices += p->own.room);
        }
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
    float *values = parameters->values, *gradients = parameters->gradients;
    /* One block's gradients are found while those of the one before travel, and arrive. */
    struct pools used = {commons.values, .gradients = 2 * commons.gradients + commons.incoming};
    for (size_t i = 0, in_block = 0, slices = 0; i < parameters->count; i++) {
        struct parameter *p = &parameters->items[i];
        size_t room = whole_room(p);
        if (i && p->block != p[-1].block)
            in_block = slices = 0;
        p->values = p->is_borrowed ? values : take(values, &used.values, room);
        p->own.values = p->is_borrowed && p->is_sharded ? take(values, &used.values, p->own.room)
                                                        : at(p->values, p->own.first);
        if (p->is_transient) {
            p->incoming = take(at(gradients, 2 * commons.gradients), &slices, p->own.room);
            p->gradients = take(at(gradients, p->block % 2 * commons.gradients), &in_block, room);
        } else if (!parameters->source) {
            p->gradients = take(gradients, &used.gradients, room);
        }
        p->own.gradients = p->is_transient ? take(gradients, &used.gradients, p->own.room)
                                           : at(p->gradients, p->own.first);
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
