#include "prune/costs.h"

#include <math.h>

#include "prune/latency.h"

#define MIB_PER_VALUE (2.0 / MIB)

const char *cost_flag(enum cost cost) {
    static const char *const flags[COST_KINDS] = {"target-params", "target-active-params",
                                                  "target-memory-mb", "target-latency-ms"};
    return flags[cost];
}

pare_limit target_of(const pare_prune_options *options, enum cost cost) {
    const pare_limit targets[COST_KINDS] = {options->target_params, options->target_active_params,
                                            options->target_memory_mb, options->target_latency_ms};
    return targets[cost];
}

static bool is_timed(const struct study *study) {
    return study->cache && study->options->target_latency_ms.value > 0;
}

static struct costs of_values(double parameters, double cached) {
    return (struct costs){{parameters, parameters, (parameters + cached) * MIB_PER_VALUE}};
}

pare_status cut_costs(struct costs *costs, struct study *study, size_t index, const struct cut *cut,
                      size_t width) {
    size_t length = study->options->inference_seq_length;
    double batch = (double)study->options->inference_batch_size;
    struct arena arena = {0};
    struct block *block = NULL;
    pare_status status = cut_outline(&block, study->model->blocks[index], cut, width, &arena);
    *costs = block ? of_values((double)block_parameters(block),
                               batch * (double)block_lane_floats(block, length))
                   : of_values(0, 0);
    costs->of[COST_ACTIVE] -= block ? (double)block->idle_weights : 0;
    if (block && is_timed(study))
        status = block_latency(&costs->of[COST_LATENCY], study, block);
    arena_free(&arena);
    return status;
}

pare_status ends_costs(struct costs *costs, struct study *study, size_t width) {
    const struct model *model = study->model;
    *costs = of_values((double)(width * (model->vocabulary * (model->tied ? 1 : 2) + 1)), 0);
    if (is_timed(study))
        TRY(block_latency(&costs->of[COST_LATENCY], study, model->head));
    costs->of[COST_LATENCY] *= (double)width / (double)model->width;
    return PARE_OK;
}

/* The first block that is of the same kind as another, and is cut to the same sizes. */
static size_t first_alike(const struct shape *shape, size_t index) {
    size_t i = 0;
    while (shape->model->blocks[i]->kind != shape->model->blocks[index]->kind ||
           shape->cuts[i].is_gone != shape->cuts[index].is_gone ||
           memcmp(shape->cuts[i].sizes, shape->cuts[index].sizes, sizeof shape->cuts->sizes) != 0)
        i++;
    return i;
}

static pare_status add_blocks(struct costs *costs, struct costs *each, struct study *study,
                              const struct shape *shape) {
    for (size_t i = 0; i < study->model->block_count; i++) {
        size_t first = first_alike(shape, i);
        if (first == i)
            TRY(cut_costs(&each[i], study, i, &shape->cuts[i], shape->width));
        for (enum cost cost = 0; cost < COST_KINDS; cost++)
            costs->of[cost] += each[first].of[cost];
    }
    return PARE_OK;
}

pare_status shape_costs(struct costs *costs, struct study *study, const struct shape *shape) {
    struct costs *each;
    TRY(ends_costs(costs, study, shape->width));
    TRY(ALLOC(each, study->model->block_count));
    pare_status status = add_blocks(costs, each, study, shape);
    mem_free(each);
    return status;
}

double limit_value(pare_limit limit, double source) {
    if (limit.value == 0)
        return INFINITY;
    return limit.is_share ? limit.value * source : limit.value;
}

struct costs limits_of(const pare_prune_options *options, const struct costs *source) {
    struct costs limits;
    for (enum cost cost = 0; cost < COST_KINDS; cost++)
        limits.of[cost] = limit_value(target_of(options, cost), source->of[cost]);
    return limits;
}

struct costs swept_limits(enum cost *cost, const pare_prune_options *options,
                          const struct costs *source, size_t index) {
    struct costs limits = limits_of(options, source);
    pare_limit budget = options->sweep.items[index];
    for (*cost = 0; isinf(limits.of[*cost]);)
        ++*cost;
    limits.of[*cost] =
        limit_value(*cost <= COST_ACTIVE ? count_or_share(budget) : budget, source->of[*cost]);
    return limits;
}

bool costs_within(const struct costs *costs, const struct costs *limits) {
    for (enum cost cost = 0; cost < COST_KINDS; cost++)
        if (costs->of[cost] > limits->of[cost])
            return false;
    return true;
}

/* Figures are rounded up, so that the one that is named can be met. */
pare_status check_feasible(const struct costs *least, const struct costs *limits,
                           const struct costs *source) {
    for (enum cost cost = 0; cost < COST_KINDS; cost++) {
        int digits = cost <= COST_ACTIVE ? 0 : 3;
        double unit = pow(10, digits);
        if (least->of[cost] > limits->of[cost])
            return fail(
                PARE_BAD_INPUT,
                "no shape meets %s %.*f; the nearest feasible target is %.*f, or %.1f%% of the "
                "source, unless max-width-pruning or max-depth-pruning is raised",
                cost_flag(cost), digits, limits->of[cost], digits,
                ceil(least->of[cost] * unit) / unit,
                ceil(1000 * least->of[cost] / source->of[cost]) / 10);
    }
    return PARE_OK;
}

pare_costs public_costs(const struct costs *costs) {
    return (pare_costs){(uint64_t)costs->of[COST_PARAMETERS], (uint64_t)costs->of[COST_ACTIVE],
                        costs->of[COST_MEMORY], costs->of[COST_LATENCY]};
}

json_t *describe_costs(const struct costs *costs) {
    pare_costs own = public_costs(costs);
    return json_pack("{sI sI sf so*}", "parameters", (json_int_t)own.parameters,
                     "active_parameters", (json_int_t)own.active_parameters, "memory_mb",
                     own.memory_mb, "latency_ms",
                     own.latency_ms > 0 ? json_real(own.latency_ms) : NULL);
}
