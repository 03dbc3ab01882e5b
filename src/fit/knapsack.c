/* CBC is loaded on demand: it brings C++, Fortran and a BLAS with threads of its own, and no other
 * command should pay for those. */
#include "fit/knapsack.h"

#include <Cbc_C_Interface.h>
#include <math.h>
#include <string.h>

#include "base/library.h"
#include "base/memory.h"

#define HAIR 1e-6
#define ATTEMPTS 3

// clang-format off
#define CBC_FUNCTIONS(X) \
    X(newModel) X(loadProblem) X(setInteger) X(setLogLevel) X(setParameter) X(solve) \
    X(bestSolution) X(deleteModel)
// clang-format on

struct cbc {
#define DECLARE(name) __typeof__(Cbc_##name) *name; // NOLINT(*-macro-parentheses)
    CBC_FUNCTIONS(DECLARE)
};

/* It stays loaded, as its threads may outlive the call. */
static pare_status load_cbc(struct cbc *cbc) {
    void *library = dlopen(PARE_CBC_LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    bool found = library;
#define FIND(name) found = found && library_find(library, "Cbc_" #name, (void *)&cbc->name);
    CBC_FUNCTIONS(FIND)
    if (!found)
        return fail(PARE_UNSUPPORTED, "a target needs the solver CBC; install it (%s)", dlerror());
    dlclose(library);
    return PARE_OK;
}

pare_status knapsack_check(void) {
    return load_cbc(&(struct cbc){0});
}

/* A column for each choice, with a 1 in its list's row and its costs in the last rows. */
struct program {
    struct arena arena;
    CoinBigIndex *starts;
    int *rows;
    double *entries, *offered, *losses, *lower, *upper;
};

static double least_of(const double *values, size_t count) {
    double least = values[0];
    for (size_t i = 1; i < count; i++)
        least = fmin(least, values[i]);
    return least;
}

/* Counts each cost from the cheapest of its list, which keeps the numbers small. */
static void write_costs(struct program *p, const struct knapsack *problem, size_t index) {
    const struct resource *resource = &problem->resources[index];
    size_t row = problem->lists + index, stride = 1 + problem->resource_count;
    p->upper[row] = resource->budget;
    for (size_t list = 0, i = 0; list < problem->lists; list++) {
        double cheapest = least_of(resource->costs + i, problem->choices);
        p->upper[row] -= cheapest;
        for (size_t end = i + problem->choices; i < end; i++) {
            p->rows[stride * i + 1 + index] = (int)row;
            p->entries[stride * i + 1 + index] = resource->costs[i] - cheapest;
        }
    }
}

/* The solver's tolerances are absolute, so losses are brought to a size of about 1. */
static pare_status write_program(struct program *p, const struct knapsack *problem) {
    size_t count = problem->lists * problem->choices, stride = 1 + problem->resource_count;
    TRY(ARENA_ALLOC(&p->arena, p->starts, count + 1));
    TRY(ARENA_ALLOC(&p->arena, p->rows, stride * count));
    TRY(ARENA_ALLOC(&p->arena, p->entries, stride * count));
    TRY(ARENA_ALLOC(&p->arena, p->offered, count));
    TRY(ARENA_ALLOC(&p->arena, p->losses, count));
    TRY(ARENA_ALLOC(&p->arena, p->lower, problem->lists + problem->resource_count));
    TRY(ARENA_ALLOC(&p->arena, p->upper, problem->lists + problem->resource_count));
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += isfinite(problem->losses[i]) ? problem->losses[i] : 0;
    for (size_t i = 0; i < count; i++) {
        size_t list = i / problem->choices;
        p->starts[i + 1] = (CoinBigIndex)(stride * (i + 1));
        p->rows[stride * i] = (int)list;
        p->entries[stride * i] = p->lower[list] = p->upper[list] = 1;
        p->offered[i] = isfinite(problem->losses[i]) ? 1 : 0;
        if (total > 0 && p->offered[i] > 0)
            p->losses[i] = problem->losses[i] * (double)count / total;
    }
    for (size_t i = 0; i < problem->resource_count; i++)
        write_costs(p, problem, i);
    return PARE_OK;
}

/* The solver lets a budget be passed by a hair. Such a budget is lowered by as much. */
static bool read_solution(size_t *chosen, struct program *p, const double *solution,
                          const struct knapsack *problem) {
    for (size_t list = 0; list < problem->lists; list++) {
        const double *own = solution + list * problem->choices;
        chosen[list] = 0;
        for (size_t i = 1; i < problem->choices; i++)
            chosen[list] = own[i] > own[chosen[list]] ? i : chosen[list];
    }
    bool fits = true;
    for (size_t i = 0; i < problem->resource_count; i++) {
        double cost = 0, budget = problem->resources[i].budget;
        for (size_t list = 0; list < problem->lists; list++)
            cost += problem->resources[i].costs[list * problem->choices + chosen[list]];
        if (cost > budget)
            p->upper[problem->lists + i] -= cost - budget + HAIR * budget;
        fits &= cost <= budget;
    }
    return fits;
}

static Cbc_Model *run_cbc(const struct cbc *cbc, const struct program *p,
                          const struct knapsack *problem) {
    int count = (int)(problem->lists * problem->choices);
    Cbc_Model *model = cbc->newModel();
    cbc->loadProblem(model, count, (int)(problem->lists + problem->resource_count), p->starts,
                     p->rows, p->entries, NULL, p->offered, p->losses, p->lower, p->upper);
    for (int i = 0; i < count; i++)
        cbc->setInteger(model, i);
    cbc->setLogLevel(model, 0);
    cbc->setParameter(model, "log", "0");
    cbc->setParameter(model, "integerTolerance", "1e-12");
    /* Limits that do not depend on the clock, so that a run repeats. The losses are far less exact.
     */
    cbc->setParameter(model, "ratioGap", "1e-4");
    cbc->setParameter(model, "maxNodes", "20000");
    cbc->solve(model);
    return model;
}

pare_status knapsack_solve(size_t *chosen, bool *found, const struct knapsack *problem) {
    struct cbc cbc;
    struct program program = {0};
    TRY(load_cbc(&cbc));
    pare_status status = write_program(&program, problem);
    bool may_fit = status == PARE_OK;
    *found = false;
    for (int attempt = 0; may_fit && !*found && attempt < ATTEMPTS; attempt++) {
        Cbc_Model *model = run_cbc(&cbc, &program, problem);
        const double *solution = cbc.bestSolution(model);
        may_fit = solution;
        *found = solution && read_solution(chosen, &program, solution, problem);
        cbc.deleteModel(model);
    }
    arena_free(&program.arena);
    return status;
}
