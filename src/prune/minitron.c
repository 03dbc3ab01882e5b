/* The search for an even shape. Each dimension's cuts are judged alone, their KLs are taken to add
 * up, and the shapes with the least sums are judged whole. */
#include <math.h>

#include "prune/depth.h"
#include "prune/ladder.h"
#include "prune/search.h"
#include "prune/survey.h"

#define MEASURED_RUNGS 4

struct grid_search {
    const struct search_task *task;
    struct ladder ladders[MAX_DIMENSIONS];
    size_t *layer_order;
    double *depth_kls;         /* after each drop; NULL if ranking the layers did not tell */
    size_t at[MAX_DIMENSIONS]; /* a rung of each */
    struct shape shape;        /* that they make */
    struct finalists finalists;
};

static void make_shape(struct grid_search *g) {
    const struct dimensions *dimensions = g->task->dimensions;
    const struct rung *depths = g->ladders[DEPTH].rungs;
    for (size_t i = 0; i < g->shape.model->block_count; i++)
        g->shape.cuts[i].is_gone = false;
    for (size_t i = 0; i < depths->size - depths[g->at[DEPTH]].size; i++)
        shape_drop_layer(&g->shape, g->layer_order[i]);
    for (size_t i = 0; i < dimensions->count; i++)
        if (i != DEPTH)
            dimension_set(&dimensions->items[i], &g->shape, g->ladders[i].rungs[g->at[i]].size);
}

/* Before the layers are ranked, these two orders bound what dropping some can save. */
static pare_status order_by_size(struct grid_search *g, bool largest_first) {
    struct arena *arena = &g->task->study->arena;
    const struct model *model = g->shape.model;
    float *keys;
    TRY(ARENA_ALLOC(arena, keys, model->layers));
    for (size_t i = 0; i < model->block_count; i++)
        keys[model->blocks[i]->layer] +=
            (largest_first ? 1.0F : -1.0F) * (float)block_parameters(model->blocks[i]);
    return order_kept_layers(&g->layer_order, &g->task->whole, keys, arena);
}

static pare_status fits(bool *within, struct grid_search *g) {
    struct costs costs;
    make_shape(g);
    TRY(shape_costs(&costs, g->task->study, &g->shape));
    *within = costs_within(&costs, &g->task->limits);
    return PARE_OK;
}

static pare_status open_grid(struct grid_search *g, const struct search_task *task) {
    struct study *study = task->study;
    *g = (struct grid_search){.task = task};
    for (size_t i = 0; i < task->dimensions->count; i++) {
        const struct dimension *dimension = &task->dimensions->items[i];
        size_t size = i == DEPTH ? shape_layer_count(&task->whole) : dimension->axis.size;
        TRY(ladder_open(&g->ladders[i], &study->arena, study->options, dimension, size,
                        MOST_RUNGS));
    }
    return shape_copy(&g->shape, &task->whole, &study->arena);
}

static pare_status least_of(struct costs *least, struct grid_search *g) {
    for (size_t i = 0; i < g->task->dimensions->count; i++)
        g->at[i] = g->ladders[i].count - 1;
    make_shape(g);
    return shape_costs(least, g->task->study, &g->shape);
}

pare_status minitron_least(struct costs *least, const struct search_task *task) {
    struct grid_search g;
    TRY(open_grid(&g, task));
    TRY(order_by_size(&g, true));
    return least_of(least, &g);
}

/* No cut need go deeper than meets the targets by itself. */
static pare_status shorten_ladder(struct grid_search *g, size_t i) {
    bool within = false;
    for (; !within && g->at[i] < g->ladders[i].count; g->at[i]++)
        TRY(fits(&within, g));
    g->ladders[i].count = g->at[i];
    g->at[i] = 0;
    return PARE_OK;
}

static double foresee(const struct grid_search *g, size_t i, size_t size) {
    const struct dimension *dimension = &g->task->dimensions->items[i];
    const struct survey *survey = g->task->study->survey;
    const struct model *model = g->shape.model;
    double loss = i == WIDTH ? survey->stream[g->shape.is_solved].losses[size] : 0;
    for (size_t j = 0; i == DEPTH && size + j < g->ladders[DEPTH].rungs->size; j++)
        loss += survey->layer_scores[g->layer_order[j]];
    for (size_t j = 0; j < model->block_count; j++) {
        const struct ranking *ranking =
            &survey->blocks[j].axes[g->shape.is_solved][dimension->index];
        if (model->blocks[j]->kind == dimension->kind)
            loss += ranking->losses[size_min(size, ranking->size)];
    }
    return loss;
}

static void take_depth_kls(const struct grid_search *g) {
    const struct ladder *ladder = &g->ladders[DEPTH];
    for (struct rung *rung = ladder->rungs + 1; rung < ladder->rungs + ladder->count; rung++)
        *rung = (struct rung){rung->size, .kl = g->depth_kls[ladder->rungs->size - rung->size],
                              .is_measured = true};
}

static pare_status measure_ladder(struct grid_search *g, size_t i) {
    const struct ladder *ladder = &g->ladders[i];
    struct shape shapes[MEASURED_RUNGS];
    double kls[MEASURED_RUNGS];
    size_t count = 0;
    ladder_pick(ladder, MEASURED_RUNGS);
    for (g->at[i] = 1; g->at[i] < ladder->count; g->at[i]++) {
        struct rung *rung = &ladder->rungs[g->at[i]];
        rung->foreseen = foresee(g, i, rung->size);
        make_shape(g);
        if (rung->is_measured)
            TRY(shape_copy(&shapes[count++], &g->shape, &g->task->study->arena));
    }
    g->at[i] = 0;
    TRY(jury_judge(g->task->quick, shapes, count, 0, kls));
    for (size_t j = ladder->count; count && j-- > 0;)
        if (ladder->rungs[j].is_measured)
            ladder->rungs[j].kl = kls[--count];
    ladder_interpolate(ladder);
    return PARE_OK;
}

/* Of some families, transformers refuses certain even shapes, or cannot generate from them. */
static pare_status stays_usual(bool *is_usual, struct grid_search *g) {
    struct arena arena = {0};
    struct outline outline;
    json_t *config = NULL;
    pare_status status = shape_outline(&outline, &g->shape, &arena);
    if (status == PARE_OK)
        status = outline_config(&config, &outline);
    *is_usual = status == PARE_OK && !outline_loses_attention(&outline) &&
                (!outline.is_uneven || g->shape.model->is_uneven);
    json_decref(config);
    arena_free(&arena);
    return status == PARE_UNSUPPORTED ? PARE_OK : status;
}

static pare_status will_do(bool *does, struct grid_search *g) {
    TRY(fits(does, g));
    return *does ? stays_usual(does, g) : PARE_OK;
}

/* A shape that could have more of anything is not worth a finalist's place. */
static pare_status offer_if_full(struct grid_search *g, double kl) {
    bool could_grow = false;
    for (size_t i = 0; !could_grow && i < g->task->dimensions->count; i++) {
        if (!g->at[i])
            continue;
        g->at[i]--;
        TRY(will_do(&could_grow, g));
        g->at[i]++;
    }
    make_shape(g);
    return could_grow ? PARE_OK
                      : finalists_offer(&g->finalists, &g->task->study->arena, &g->shape, kl);
}

/* Whether the targets are met with each dimension from `first` on cut as deep as a finalist could
 * bear. */
static pare_status is_promising(bool *promising, struct grid_search *g, size_t first, double kl) {
    size_t count = g->task->dimensions->count;
    for (size_t i = first; i < count; i++) {
        g->at[i] = g->ladders[i].count - 1;
        while (g->at[i] &&
               !finalists_would_take(&g->finalists, kl + g->ladders[i].rungs[g->at[i]].kl))
            g->at[i]--;
    }
    TRY(fits(promising, g));
    memset(g->at + first, 0, (count - first) * sizeof *g->at);
    return PARE_OK;
}

/* Tries the cuts of one dimension, with each of those of the later ones. */
static pare_status explore(struct grid_search *g, size_t i, double kl) {
    bool within = false, promising = false;
    if (i < g->task->dimensions->count)
        TRY(is_promising(&promising, g, i, kl));
    if (!promising)
        return PARE_OK;
    for (; !within && g->at[i] < g->ladders[i].count; g->at[i]++) {
        double sum = kl + g->ladders[i].rungs[g->at[i]].kl;
        if (!finalists_would_take(&g->finalists, sum))
            continue;
        TRY(will_do(&within, g));
        TRY(within ? offer_if_full(g, sum) : explore(g, i + 1, sum));
    }
    g->at[i] = 0;
    return PARE_OK;
}

static pare_status describe_ladder(json_t *workings, const char *key, const struct ladder *ladder) {
    json_t *list = json_array();
    TRY(json_put(workings, key, list));
    for (const struct rung *rung = ladder->rungs; rung < ladder->rungs + ladder->count; rung++)
        TRY(json_push(list, json_pack("{so sf sb}", "size", json_count(rung->size), "kl", rung->kl,
                                      "measured", rung->is_measured)));
    return PARE_OK;
}

pare_status minitron_search(struct shape *best, const struct search_task *task) {
    struct study *study = task->study;
    struct grid_search g;
    size_t count = task->dimensions->count;
    TRY(open_grid(&g, task));
    TRY(order_by_size(&g, false));
    for (size_t i = 0; i < count; i++)
        TRY(shorten_ladder(&g, i));
    const struct ladder *depth = &g.ladders[DEPTH];
    TRY(order_layers(&g.layer_order, &g.depth_kls, task->quick, &task->whole,
                     depth->rungs->size - ladder_least(depth)));
    jury_begin(task->quick, study->cache, "cuts", "judging single cuts", count * MEASURED_RUNGS);
    for (size_t i = 0; i < count; i++) {
        if (i == DEPTH && g.depth_kls)
            take_depth_kls(&g);
        else
            TRY(measure_ladder(&g, i));
        TRY(describe_ladder(task->workings, task->dimensions->items[i].axis.key, &g.ladders[i]));
    }
    TRY(jury_end(task->quick));
    TRY(finalists_open(&g.finalists, &study->arena, study->options->top_k));
    TRY(explore(&g, 0, 0));
    /* In an uneven source, the layers that matter least may be too small. */
    struct costs least;
    TRY(least_of(&least, &g));
    TRY(check_feasible(&least, &task->limits, &task->source));
    return finalists_judge(best, json_field(task->report, "finalists"), &g.finalists, task,
                           task->exam);
}
