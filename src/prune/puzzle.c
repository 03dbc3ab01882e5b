/* The search for an uneven shape. An integer program picks a variant of each block, taking their
 * KLs to add up. Dropped blocks bear that out least, so each step of a greedy descent is also
 * solved as a scenario of its own. The solutions of all scenarios and widths are then judged whole.
 */
#include <math.h>
#include <stdlib.h>

#include "fit/knapsack.h"
#include "prune/depth.h"
#include "prune/library.h"
#include "store/folder.h"

/* Diverse solutions differ in one of so many blocks at least. */
#define DIVERSITY 8

/* The descent is given up after so many steps in a row whose scenarios are no better. */
#define PATIENCE 3

/* In place of a step of the descent: the program may drop any blocks. */
#define ANY_DROPS SIZE_MAX

struct puzzle {
    const struct search_task *task;
    struct library library;
    struct descent descent;
    struct knapsack problem;
    double *losses;
    struct resource *resources; /* the costs, the drops, and then each earlier solution */
    size_t *chosen;
    struct shape shape;
};

static size_t width_count(const struct search_task *task) {
    return size_max(task->study->options->widths.count, 1);
}

static pare_status width_at(size_t *width, const struct search_task *task, size_t index) {
    const pare_limits *widths = &task->study->options->widths;
    const struct model *model = task->study->model;
    pare_limit whole = {1, true};
    double value = limit_value(count_or_share(widths->count ? widths->items[index] : whole),
                               (double)model->width);
    *width = (size_t)fmin(round(value), UINT32_MAX);
    if (*width != model->width && task->dimensions->items[WIDTH].is_kept)
        return fail(PARE_BAD_OPTION, "widths has %zu, but hidden_size is to be kept", *width);
    return error_within(check_width(model, *width), "widths");
}

static int by_value(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Every block is as small as it can be, and the dearest of them are gone. */
static pare_status library_least(struct costs *least, const struct library *library,
                                 struct arena *arena) {
    size_t count = library->base.model->block_count;
    double *smallest;
    TRY(ARENA_ALLOC(arena, smallest, count));
    for (enum cost cost = 0; cost < COST_KINDS; cost++) {
        for (size_t i = 0; i < count; i++) {
            smallest[i] = INFINITY;
            for (size_t j = 0; j + 1 < library->blocks[i].count; j++)
                smallest[i] = fmin(smallest[i], library->blocks[i].costs[j].of[cost]);
        }
        qsort(smallest, count, sizeof *smallest, by_value);
        double sum = library->ends.of[cost];
        for (size_t i = 0; i + library->most_drops < count; i++)
            sum += smallest[i];
        least->of[cost] = fmin(least->of[cost], sum);
    }
    return PARE_OK;
}

pare_status puzzle_least(struct costs *least, const struct search_task *task) {
    TRY(knapsack_check());
    *least = (struct costs){{INFINITY, INFINITY, INFINITY, INFINITY}};
    for (size_t i = 0, width; i < width_count(task); i++) {
        struct library library;
        TRY(width_at(&width, task, i));
        TRY(library_open(&library, task, width));
        TRY(library_least(least, &library, &task->study->arena));
    }
    return PARE_OK;
}

static pare_status open_program(struct puzzle *p) {
    struct arena *arena = &p->task->study->arena;
    const struct library *library = &p->library;
    size_t lists = library->base.model->block_count, choices = 0;
    size_t resources = COST_KINDS + 1 + p->task->study->options->solutions;
    for (size_t i = 0; i < lists; i++)
        choices = size_max(choices, library->blocks[i].count);
    TRY(ARENA_ALLOC(arena, p->losses, (1 + resources) * lists * choices));
    TRY(ARENA_ALLOC(arena, p->resources, resources));
    TRY(ARENA_ALLOC(arena, p->chosen, lists));
    p->problem = (struct knapsack){lists, choices, p->losses, .resources = p->resources};
    return shape_copy(&p->shape, &library->base, arena);
}

/* Zeroed, to be filled in. */
static double *add_resource(struct puzzle *p, double budget) {
    size_t count = p->problem.lists * p->problem.choices, index = p->problem.resource_count++;
    double *costs = memset(p->losses + (1 + index) * count, 0, count * sizeof *costs);
    p->resources[index] = (struct resource){costs, budget};
    return costs;
}

static double loss_in_scenario(const struct puzzle *p, size_t block, size_t variant, size_t step) {
    const struct variants *variants = &p->library.blocks[block];
    if (variant >= variants->count)
        return INFINITY;
    if (step == ANY_DROPS)
        return variants->rises[variant];
    bool is_dropped = false, drops = variants->cuts[variant].is_gone;
    for (size_t i = 0; i < step; i++)
        is_dropped |= p->descent.order[i] == block;
    return drops != is_dropped ? INFINITY : drops ? 0 : variants->rises[variant];
}

static void state_scenario(struct puzzle *p, const struct costs *limits, size_t step) {
    const struct library *library = &p->library;
    size_t lists = p->problem.lists, choices = p->problem.choices;
    p->problem.resource_count = 0;
    for (size_t i = 0; i < lists * choices; i++)
        p->losses[i] = loss_in_scenario(p, i / choices, i % choices, step);
    for (enum cost cost = 0; cost < COST_KINDS; cost++) {
        if (isinf(limits->of[cost]))
            continue;
        double *costs = add_resource(p, limits->of[cost] - library->ends.of[cost]);
        for (size_t i = 0; i < lists; i++)
            for (size_t j = 0; j < library->blocks[i].count; j++)
                costs[i * choices + j] = library->blocks[i].costs[j].of[cost];
    }
    double *drops = add_resource(p, (double)library->most_drops);
    for (size_t i = 0; i < lists; i++)
        drops[i * choices + library->blocks[i].count - 1] = 1;
}

/* Offers the solution, and bars later ones from being much like it. *kl is infinite without one. */
static pare_status solve(double *kl, struct puzzle *p, struct finalists *finalists,
                         double start_kl) {
    size_t lists = p->problem.lists, choices = p->problem.choices;
    struct comm *comm = p->task->study->comm;
    bool found = false;
    TRY(ON_LEADER(comm, knapsack_solve(p->chosen, &found, &p->problem)));
    TRY(comm_broadcast(comm, &found, sizeof found, 0));
    TRY(comm_broadcast(comm, p->chosen, lists * sizeof *p->chosen, 0));
    *kl = found ? start_kl : INFINITY;
    if (!found)
        return PARE_OK;
    double *alike = add_resource(p, (double)(lists - size_max(lists / DIVERSITY, 1)));
    for (size_t i = 0; i < lists; i++) {
        alike[i * choices + p->chosen[i]] = 1;
        p->shape.cuts[i] = p->library.blocks[i].cuts[p->chosen[i]];
        *kl += p->losses[i * choices + p->chosen[i]];
    }
    return finalists_offer(finalists, &p->task->study->arena, &p->shape, *kl);
}

/* The descent also ends where its drops alone do more harm than a whole earlier scenario. */
static pare_status solve_scenarios(struct puzzle *p, const struct costs *limits,
                                   struct finalists *finalists) {
    struct descent *descent = &p->descent;
    double kl = 0, best = INFINITY;
    state_scenario(p, limits, ANY_DROPS);
    for (size_t i = 0; isfinite(kl) && i < p->task->study->options->solutions; i++) {
        TRY(solve(&kl, p, finalists, p->library.base_kl));
        if (!i && isinf(kl))
            return PARE_OK;
    }
    jury_begin(p->task->quick, p->task->study->cache, "depth", "dropping blocks",
               4 * p->library.most_drops);
    for (size_t step = 0, in_vain = 0; step <= p->library.most_drops && in_vain < PATIENCE;
         step++) {
        if (step > descent->steps)
            TRY(descent_step(descent));
        if (descent->kls[step] >= best)
            break;
        state_scenario(p, limits, step);
        TRY(solve(&kl, p, finalists, descent->kls[step]));
        in_vain = kl < best || isinf(best) ? 0 : in_vain + 1;
        best = fmin(best, kl);
    }
    return jury_end(p->task->quick);
}

static pare_status open_puzzle(struct puzzle *p, const struct search_task *task, size_t width) {
    size_t count = task->study->model->block_count;
    double *rises;
    p->task = task;
    TRY(library_open(&p->library, task, width));
    TRY(library_score(&p->library, task));
    TRY(ARENA_ALLOC(&task->study->arena, rises, count));
    for (size_t i = 0; i < count; i++)
        rises[i] = p->library.blocks[i].rises[p->library.blocks[i].count - 1];
    TRY(descent_open(&p->descent, task->quick, &p->library.base, p->library.base_kl, false, rises));
    return open_program(p);
}

static pare_status gather(struct finalists *finalists, struct puzzle *puzzles,
                          const struct costs *limits, size_t capacity) {
    TRY(finalists_open(finalists, &puzzles->task->study->arena, capacity));
    for (size_t i = 0; i < width_count(puzzles->task); i++)
        TRY(solve_scenarios(&puzzles[i], limits, finalists));
    return PARE_OK;
}

static pare_status sweep_to(struct puzzle *puzzles, size_t index) {
    const struct search_task *task = puzzles->task;
    enum cost cost;
    struct costs limits = swept_limits(&cost, task->study->options, &task->source, index), least;
    struct finalists finalists;
    struct shape best;
    json_t *entry = json_pack("{sf s[]}", "target", limits.of[cost], "finalists");
    TRY(json_push(json_field(task->report, "sweep"), entry));
    TRY(gather(&finalists, puzzles, &limits, task->study->options->solutions));
    if (finalists.count)
        return finalists_judge(&best, json_field(entry, "finalists"), &finalists, task, NULL);
    TRY(puzzle_least(&least, task));
    return json_put(entry, "nearest_feasible", json_real(least.of[cost]));
}

static pare_status describe_puzzle(json_t *list, const struct puzzle *p) {
    const struct descent *descent = &p->descent;
    json_t *library = library_describe(&p->library);
    TRY(json_push(list, library));
    TRY(json_put(library, "descent", json_array()));
    for (size_t i = 0; i < descent->steps; i++)
        TRY(json_push(json_field(library, "descent"),
                      json_pack("{ss sf}", "block", p->shape.model->blocks[descent->order[i]]->name,
                                "kl", descent->kls[i + 1])));
    return PARE_OK;
}

pare_status puzzle_search(struct shape *best, const struct search_task *task) {
    const pare_prune_options *options = task->study->options;
    struct puzzle *puzzles;
    struct finalists finalists;
    TRY(ARENA_ALLOC(&task->study->arena, puzzles, width_count(task)));
    for (size_t i = 0, width; i < width_count(task); i++) {
        TRY(width_at(&width, task, i));
        TRY(open_puzzle(&puzzles[i], task, width));
    }
    TRY(gather(&finalists, puzzles, &task->limits, options->top_k));
    TRY(finalists_judge(best, json_field(task->report, "finalists"), &finalists, task, task->exam));
    TRY(json_put(task->report, "sweep", json_array()));
    for (size_t i = 0; i < options->sweep.count; i++)
        TRY(sweep_to(puzzles, i));
    TRY(json_put(task->workings, "libraries", json_array()));
    for (size_t i = 0; i < width_count(task); i++)
        TRY(describe_puzzle(json_field(task->workings, "libraries"), &puzzles[i]));
    return PARE_OK;
}

pare_status puzzle_check_widths(const struct search_task *task) {
    for (size_t i = 0, width; i < width_count(task); i++)
        TRY(width_at(&width, task, i));
    return PARE_OK;
}

/* The shelf stands in for a workplace. It also makes a second worker on this width wait. */
static pare_status score_width(struct shelf *shelf, const struct search_task *task, size_t width) {
    struct study *study = task->study;
    struct library library;
    TRY(study_open_shelf(study, shelf, study->cache, "worker",
                         json_pack("{so}", "hidden_size", json_count(width))));
    TRY(ARENA_PRINTF(&study->arena, study->workplace, "%s/scratch", shelf->folder));
    TRY(library_open(&library, task, width));
    TRY(library_score(&library, task));
    TRY(ON_LEADER(study->comm, folder_remove(study->workplace)));
    return json_push(json_field(task->workings, "libraries"), library_describe(&library));
}

pare_status puzzle_score(const struct search_task *task) {
    TRY(json_put(task->workings, "libraries", json_array()));
    for (size_t i = 0, width; i < width_count(task); i++) {
        struct shelf shelf;
        TRY(width_at(&width, task, i));
        TRY(shelf_close(&shelf, score_width(&shelf, task, width)));
    }
    return PARE_OK;
}
