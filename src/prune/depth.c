#include "prune/depth.h"

#include <math.h>

#include "prune/survey.h"

#define RETRIED 3
#define MOST_JUDGED ((size_t)16)

static bool holds(const struct descent *d, size_t unit, size_t block) {
    return unit == (d->by_layer ? d->shape.model->blocks[block]->layer : block);
}

static void drop(const struct descent *d, struct shape *shape, size_t unit) {
    for (size_t i = 0; i < shape->model->block_count; i++)
        shape->cuts[i].is_gone |= holds(d, unit, i);
}

/* The unit's first block that remains, or the end. */
static size_t first_block(const struct descent *d, size_t unit) {
    size_t i = 0;
    while (i < d->shape.model->block_count && (!holds(d, unit, i) || d->shape.cuts[i].is_gone))
        i++;
    return i;
}

static pare_status judge(struct descent *d, const size_t *units, size_t count) {
    struct shape shapes[MOST_JUDGED] = {0};
    double kls[MOST_JUDGED];
    size_t shared = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        TRY(shape_copy(&shapes[i], &d->shape, &d->jury->study->arena));
        drop(d, &shapes[i], units[i]);
        shared = size_min(shared, first_block(d, units[i]));
    }
    TRY(jury_judge(d->jury, shapes, count, shared, kls));
    for (size_t i = 0; i < count; i++)
        d->rises[units[i]] = kls[i] - d->kls[d->steps];
    return PARE_OK;
}

/* A unit for each rank at a time. */
static pare_status judge_all(struct descent *d) {
    size_t units[MOST_JUDGED], most = size_min(d->jury->study->comm->size, MOST_JUDGED);
    for (size_t unit = 0; unit < d->units;) {
        size_t count = 0;
        for (; unit < d->units && count < most; unit++)
            if (first_block(d, unit) < d->shape.model->block_count)
                units[count++] = unit;
        if (count)
            TRY(judge(d, units, count));
    }
    return PARE_OK;
}

pare_status descent_open(struct descent *d, struct jury *jury, const struct shape *start,
                         double start_kl, bool by_layer, const double *rises) {
    struct arena *arena = &jury->study->arena;
    const struct model *model = start->model;
    *d = (struct descent){jury, .by_layer = by_layer,
                          .units = by_layer ? model->layers : model->block_count};
    TRY(shape_copy(&d->shape, start, arena));
    TRY(ARENA_ALLOC(arena, d->order, d->units));
    TRY(ARENA_ALLOC(arena, d->kls, d->units + 1));
    TRY(ARENA_ALLOC(arena, d->rises, d->units));
    TRY(ARENA_ALLOC(arena, d->is_fresh, d->units));
    d->kls[0] = start_kl;
    for (size_t unit = 0; unit < d->units; unit++) {
        d->is_fresh[unit] = true;
        d->rises[unit] = rises ? rises[unit] : INFINITY;
    }
    return rises ? PARE_OK : judge_all(d);
}

/* Ties go to the lower unit. The end, if there is none. */
static size_t lowest(const struct descent *d, bool is_fresh) {
    size_t best = d->units;
    for (size_t unit = 0; unit < d->units; unit++)
        if (d->is_fresh[unit] == is_fresh && isfinite(d->rises[unit]) &&
            (best == d->units || d->rises[unit] < d->rises[best]))
            best = unit;
    return best;
}

pare_status descent_step(struct descent *d) {
    size_t best, count;
    do {
        size_t units[RETRIED], unit;
        best = lowest(d, true);
        double bar = best < d->units ? d->rises[best] : INFINITY;
        for (count = 0;
             count < RETRIED && (unit = lowest(d, false)) < d->units && d->rises[unit] < bar;
             count++) {
            units[count] = unit;
            d->is_fresh[unit] = true;
        }
        if (count)
            TRY(judge(d, units, count));
    } while (count);
    drop(d, &d->shape, best);
    d->order[d->steps] = best;
    d->kls[d->steps + 1] = d->kls[d->steps] + d->rises[best];
    d->steps++;
    d->rises[best] = INFINITY;
    memset(d->is_fresh, 0, d->units * sizeof *d->is_fresh);
    return PARE_OK;
}

pare_status order_kept_layers(size_t **order, const struct shape *shape, float *keys,
                              struct arena *arena) {
    size_t layers = shape->model->layers;
    uint32_t *all;
    TRY(ARENA_ALLOC(arena, all, layers));
    TRY(ARENA_ALLOC(arena, *order, layers));
    for (size_t layer = 0; layer < layers; layer++)
        keys[layer] = shape_keeps_layer(shape, layer) ? keys[layer] : -INFINITY;
    TRY(order_by_keys(all, keys, layers, 0));
    for (size_t i = 0; i < layers; i++)
        (*order)[i] = all[i];
    return PARE_OK;
}

static pare_status order_by_scores(size_t **order, struct study *study, const struct shape *shape) {
    float *keys;
    TRY(ARENA_ALLOC(&study->arena, keys, shape->model->layers));
    for (size_t layer = 0; layer < shape->model->layers; layer++)
        keys[layer] = -study->survey->layer_scores[layer];
    return order_kept_layers(order, shape, keys, &study->arena);
}

pare_status order_layers(size_t **order, double **kls, struct jury *jury, const struct shape *shape,
                         size_t count) {
    *kls = NULL;
    if (!shape->is_solved || !count)
        return order_by_scores(order, jury->study, shape);
    struct descent descent;
    double start = 0;
    jury_begin(jury, jury->study->cache, "depth", "ranking layers",
               shape->model->layers + count * 2 * RETRIED);
    if (!shape_is_whole(shape))
        TRY(jury_judge(jury, shape, 1, 0, &start));
    TRY(descent_open(&descent, jury, shape, start, true, NULL));
    while (descent.steps < count)
        TRY(descent_step(&descent));
    *order = descent.order;
    *kls = descent.kls;
    return jury_end(jury);
}
