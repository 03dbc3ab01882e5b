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
    size_t at[MAX_DIMENSIONS]; /* a rung of each */
    struct shape shape;        /* that they make */
    struct finalists finalists;
};

/* Until the layers have their order, the last ones stand in. */
static void make_shape(struct grid_search *g) {
    const struct dimensions *dimensions = g->task->dimensions;
    size_t layers = g->shape.model->layers;
    for (size_t i = 0; i < g->shape.model->block_count; i++)
        g->shape.cuts[i].is_gone = false;
    for (size_t i = 0; i < dimensions->count; i++) {
        size_t size = g->ladders[i].rungs[g->at[i]].size;
        if (i != DEPTH)
            dimension_set(&dimensions->items[i], &g->shape, size);
        for (size_t j = 0; i == DEPTH && size + j < layers; j++)
            shape_drop_layer(&g->shape, g->layer_order ? g->layer_order[j] : size + j);
    }
}

static pare_status fits(bool *within, struct grid_search *g) {
    struct costs costs;
    make_shape(g);
    TRY(shape_costs(&costs, g->task->study, &g->shape));
    *within = costs_within(&costs, &g->task->limits) && shape_layer_count(&g->shape);
    return PARE_OK;
}

static pare_status open_grid(struct grid_search *g, const struct search_task *task) {
    struct study *study = task->study;
    *g = (struct grid_search){.task = task};
    for (size_t i = 0; i < task->dimensions->count; i++) {
        const struct dimension *dimension = &task->dimensions->items[i];
        size_t size = i == DEPTH ? shape_layer_count(&task->whole) : dimension->axis.size;
        TRY(ladder_open(&g->ladders[i], &study->arena, study->options, dimension, size));
    }
    return shape_copy(&g->shape, &task->whole, &study->arena);
}

pare_status minitron_least(struct costs *least, const struct search_task *task) {
    struct grid_search g;
    TRY(open_grid(&g, task));
    for (size_t i = 0; i < task->dimensions->count; i++)
        g.at[i] = g.ladders[i].count - 1;
    make_shape(&g);
    return shape_costs(least, task->study, &g.shape);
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
    for (size_t j = 0; j < model->block_count; j++) {
        const struct ranking *ranking =
            &survey->blocks[j].axes[g->shape.is_solved][dimension->index];
        if (model->blocks[j]->kind == dimension->kind)
            loss += ranking->losses[size_min(size, ranking->size)];
    }
    return loss;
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

/* A shape that could have more of anything is not worth a finalist's place. */
static pare_status offer_if_full(struct grid_search *g, double kl) {
    bool could_grow = false;
    for (size_t i = 0; !could_grow && i < g->task->dimensions->count; i++) {
        if (!g->at[i])
            continue;
        g->at[i]--;
        TRY(fits(&could_grow, g));
        g->at[i]++;
    }
    make_shape(g);
    return could_grow ? PARE_OK
                      : finalists_offer(&g->finalists, &g->task->study->arena, &g->shape, kl);
}

/* Tries the cuts of one dimension, with each of those of the later ones. */
static pare_status explore(struct grid_search *g, size_t i, double kl) {
    bool within = false;
    if (i == g->task->dimensions->count)
        return PARE_OK;
    for (; !within && g->at[i] < g->ladders[i].count; g->at[i]++) {
        double sum = kl + g->ladders[i].rungs[g->at[i]].kl;
        if (!finalists_would_take(&g->finalists, sum))
            continue;
        TRY(fits(&within, g));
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
    for (size_t i = 0; i < count; i++)
        TRY(shorten_ladder(&g, i));
    const struct ladder *depth = &g.ladders[DEPTH];
    TRY(order_layers(&g.layer_order, task->quick, &task->whole,
                     depth->rungs->size - ladder_least(depth)));
    jury_begin(task->quick, "cuts", "judging single cuts", count * MEASURED_RUNGS);
    for (size_t i = 0; i < count; i++) {
        TRY(measure_ladder(&g, i));
        TRY(describe_ladder(task->workings, task->dimensions->items[i].axis.key, &g.ladders[i]));
    }
    TRY(jury_end(task->quick));
    TRY(finalists_open(&g.finalists, &study->arena, study->options->top_k));
    TRY(explore(&g, 0, 0));
    return finalists_judge(best, json_field(task->report, "finalists"), &g.finalists, task,
                           task->exam);
}
