#include "quant/budget.h"

#include <math.h>
#include <stdio.h>

#include "base/names.h"
#include "fit/knapsack.h"
#include "quant/assignment.h"
#include "quant/parts.h"
#include "quant/sensitivity.h"

#define CHOICE_FILE "formats.json"

/* Above what a tensor's entry in a file's header, and its small scales, take. */
#define HEADER_BYTES_PER_LAYER 800

static pare_status list_candidates(struct budget *budget) {
    const struct scheme *base = budget->plan->formats->preset.scheme;
    pare_names names = budget->plan->options->candidates;
    /* GGUF holds no FP8, which is what the formats of GPUs are widened to. */
    static const char *const for_gguf[] = {"q8_0"};
    if (!names.count && !base->head && base->wider[0] && budget->plan->formats->is_for_gguf)
        names = (pare_names){for_gguf, 1};
    if (!names.count)
        names =
            (pare_names){base->wider, (size_t)(base->wider[0] != NULL) + (base->wider[1] != NULL)};
    if (names.count > MOST_CANDIDATES)
        return fail(PARE_BAD_OPTION, "there may be %d candidates at most", MOST_CANDIDATES);
    budget->candidates[0] = base;
    for (size_t i = 0; i < names.count; i++)
        TRY(scheme_find(&budget->candidates[i + 1], names.items[i]));
    budget->choices = names.count + 2;
    return PARE_OK;
}

/* One that the first and the last linear can both take; experts have no other widths. */
static const struct scheme *scheme_of(const struct budget *budget, size_t group, size_t choice) {
    size_t first = budget->groups[group], last = first + fused_size(budget->plan, first) - 1;
    const struct scheme *scheme =
        plan_fitting_scheme(budget->plan, budget->candidates[choice], first);
    return plan_fitting_scheme(budget->plan, scheme, last);
}

static void assign(const struct budget *budget) {
    for (size_t i = 0; i < budget->group_count; i++) {
        size_t first = budget->groups[i];
        const struct scheme *scheme = scheme_of(budget, i, budget->chosen[i]);
        for (size_t j = 0, size = fused_size(budget->plan, first); j < size; j++)
            plan_assign(budget->plan, first + j, scheme);
    }
    plan_settle(budget->plan);
}

void budget_assume(const struct budget *budget, size_t choice) {
    for (size_t i = 0; i < budget->group_count; i++)
        budget->chosen[i] = choice;
    assign(budget);
}

pare_status budget_open(struct budget *budget, struct plan *plan) {
    const struct model *model = plan->model;
    *budget = (struct budget){.plan = plan};
    if (model_is_quantized(model))
        return fail(PARE_UNSUPPORTED, "%s is quantized, and a target needs the dense model",
                    model->checkpoint.name);
    TRY(knapsack_check());
    TRY(list_candidates(budget));
    TRY(ALLOC(budget->groups, model->linear_count));
    TRY(ALLOC(budget->chosen, model->linear_count));
    for (size_t i = 0; i + 1 < model->linear_count; i += fused_size(plan, i))
        if (plan->fates[i].selected) {
            budget->chosen[budget->group_count] = budget->group_count % (budget->choices - 1);
            budget->groups[budget->group_count++] = i;
        }
    TRY(ALLOC(budget->losses, budget->group_count * budget->choices));
    TRY(ALLOC(budget->costs, budget->group_count * budget->choices));
    assign(budget);
    return PARE_OK;
}

void budget_close(struct budget *budget) {
    mem_free(budget->groups);
    mem_free(budget->chosen);
    mem_free(budget->losses);
    mem_free(budget->costs);
}

static double price(const struct budget *budget, enum layout layout, size_t group, size_t choice) {
    size_t first = budget->groups[group];
    double bytes = 0;
    const struct scheme *scheme = scheme_of(budget, group, choice);
    for (size_t i = first, end = first + fused_size(budget->plan, first); i < end; i++) {
        struct stored_linear layer = plan_layer_as(budget->plan, scheme, i);
        bytes += (double)layout_layer_bytes(layout, &layer);
    }
    return bytes;
}

static double count_weights(const struct budget *budget) {
    const struct model *model = budget->plan->model;
    double weights = 0;
    for (size_t i = 0; i < budget->group_count; i++)
        for (size_t j = 0, size = fused_size(budget->plan, budget->groups[i]); j < size; j++)
            weights += (double)linear_weight_count(model->linears[budget->groups[i] + j]);
    return weights;
}

static double chosen_bytes(const struct budget *budget) {
    double bytes = 0;
    for (size_t i = 0; i < budget->group_count; i++)
        bytes += budget->costs[i * budget->choices + budget->chosen[i]];
    return bytes;
}

pare_status budget_price(struct budget *budget, enum layout layout, uint64_t *output_bytes,
                         const pare_reporter *reporter) {
    const struct model *model = budget->plan->model;
    const pare_quantize_options *options = budget->plan->options;
    double least = 0, dense = 0;
    double others = (double)(*output_bytes + HEADER_BYTES_PER_LAYER * model_layer_count(model));
    for (size_t i = 0; i < budget->group_count; i++) {
        double *costs = budget->costs + i * budget->choices, cheapest = INFINITY;
        for (size_t j = 0; j < budget->choices; j++)
            cheapest = fmin(cheapest, costs[j] = price(budget, layout, i, j));
        least += cheapest;
        dense += costs[budget->choices - 1];
    }
    others -= chosen_bytes(budget);
    double weights = count_weights(budget);
    budget->bytes = options->target_bytes ? (double)options->target_bytes - others
                                          : floor(options->target_bits * weights / 8);
    *output_bytes = (uint64_t)fmax(others + fmin(budget->bytes, dense), 0);
    budget->growth_bytes = (uint64_t)fmax(fmin(budget->bytes, dense) - chosen_bytes(budget), 0);
    if (budget->bytes >= dense)
        report(reporter, PARE_WARNING,
               "the selected layers meet the target as they are, and will stay dense");
    if (budget->bytes >= least)
        return PARE_OK;
    if (options->target_bytes)
        return fail(PARE_BAD_OPTION, "target-size is too small: these formats need %.0f bytes",
                    least + others);
    return fail(PARE_BAD_OPTION, "target-bits is too small: these formats need %.3f",
                ceil(8000 * least / weights) / 1000);
}

/* An expert that got too few tokens to be weighed adds nothing. */
static pare_status measure_block(void *user, struct sweep *sweep, struct workbench *bench) {
    struct budget *budget = user;
    const struct comm *comm = budget->plan->comm;
    struct statistics statistics;
    TRY(sensitivity_observe(sweep, bench, &statistics));
    for (size_t i = 0, group = 0; i < bench->block->linear_count; i++) {
        while (group + 1 < budget->group_count &&
               budget->groups[group + 1] <= bench->block->linears[i].index)
            group++;
        for (size_t choice = 0; statistics.inputs[i].wants_square && choice < budget->choices;
             choice++) {
            const struct scheme *scheme = scheme_of(budget, group, choice);
            double loss = 0;
            if (scheme && budget->trials++ % comm->size == comm->rank)
                TRY(sensitivity_of(&loss, &statistics, i, scheme));
            budget->losses[group * budget->choices + choice] += loss;
        }
    }
    return PARE_OK;
}

static pare_status measure(struct budget *budget, struct sweep *sweep) {
    const struct model *model = budget->plan->model;
    budget_assume(budget, 0);
    TRY(sweep_open(sweep, "comparing formats"));
    for (size_t i = 0; i < model->block_count; i++) {
        struct block *block = model->blocks[i];
        TRY(sweep_work_on(sweep, &(struct bench_task){block, true, true, measure_block, budget}));
        if (block->part_count)
            TRY(walker_pass_block(&sweep->walker, block, NULL));
    }
    return comm_reduce(budget->plan->comm, budget->losses, budget->group_count * budget->choices,
                       REDUCE_SUM);
}

static pare_status save_choice(const struct budget *budget, const char *path) {
    json_t *list = json_array(), *file = json_pack("{so}", "chosen", list);
    pare_status status = file ? PARE_OK : fail(PARE_NO_MEMORY, "out of memory writing %s", path);
    for (size_t i = 0; status == PARE_OK && i < budget->group_count; i++)
        status = json_push(list, json_integer((json_int_t)budget->chosen[i]));
    if (status == PARE_OK)
        status = json_replace(path, file);
    json_decref(file);
    return status;
}

static pare_status load_choice(struct budget *budget, const char *path) {
    json_t *file;
    TRY(json_read_object(&file, path, CONFIG_MAX_BYTES));
    const json_t *list = json_field(file, "chosen");
    bool fits = json_array_size(list) == budget->group_count;
    for (size_t i = 0; fits && i < budget->group_count; i++) {
        const json_t *choice = json_array_get(list, i);
        budget->chosen[i] = (size_t)json_integer_value(choice);
        fits = json_is_integer(choice) && budget->chosen[i] < budget->choices;
    }
    fits = fits && chosen_bytes(budget) <= budget->bytes;
    json_decref(file);
    return fits ? PARE_OK : fail(PARE_BAD_INPUT, "%s is damaged; remove its folder", path);
}

/* By what they get, which may be a candidate's fallback. */
static void report_choice(const struct budget *budget, const pare_reporter *reporter) {
    const struct layer_fate *fates = budget->plan->fates;
    struct name_list list = {0};
    for (size_t i = 0; i < budget->group_count; i++) {
        const struct scheme *scheme = fates[budget->groups[i]].scheme;
        size_t before = 0, count = 0;
        for (size_t j = 0; j < budget->group_count; j++)
            *(j < i ? &before : &count) += fates[budget->groups[j]].scheme == scheme;
        char text[64];
        snprintf(text, sizeof text, "%zu %s", count, scheme ? scheme->name : "dense");
        if (!before)
            name_list_add(&list, text);
    }
    report(reporter, PARE_NOTE, "the fused groups become %s: %.2f bits a weight", list.text,
           8 * chosen_bytes(budget) / count_weights(budget));
}

static pare_status make_choice(struct budget *budget, const char *path) {
    bool found;
    TRY(knapsack_solve(budget->chosen, &found,
                       &(struct knapsack){budget->group_count, budget->choices, budget->losses,
                                          &(struct resource){budget->costs, budget->bytes}, 1}));
    if (!found)
        return fail(PARE_UNSUPPORTED, "CBC found no choice of formats within the target");
    return save_choice(budget, path);
}

pare_status budget_choose(struct budget *budget, struct sweep *sweep, const char *folder) {
    struct comm *comm = budget->plan->comm;
    char path[PATH_MAX];
    bool is_saved;
    TRY(path_join(path, folder, CHOICE_FILE));
    TRY(leader_finds(comm, &is_saved, path_is_file, path));
    if (!is_saved)
        TRY(measure(budget, sweep));
    TRY(ON_LEADER(comm, is_saved ? load_choice(budget, path) : make_choice(budget, path)));
    TRY(comm_broadcast(comm, budget->chosen, budget->group_count * sizeof *budget->chosen, 0));
    assign(budget);
    report_choice(budget, sweep->reporter);
    return PARE_OK;
}
