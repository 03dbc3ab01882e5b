/* CBC is loaded on demand: it brings C++, Fortran and a BLAS with threads of its own, and no other
 * command should pay for those. */
#include "quant/knapsack.h"

#include <Cbc_C_Interface.h>
#include <dlfcn.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"

// clang-format off
#define CBC_FUNCTIONS(X) \
    X(newModel) X(loadProblem) X(setInteger) X(setLogLevel) X(setParameter) X(solve) \
    X(bestSolution) X(deleteModel)
// clang-format on

struct cbc {
#define DECLARE(name) __typeof__(Cbc_##name) *name; // NOLINT(*-macro-parentheses)
    CBC_FUNCTIONS(DECLARE)
};

static bool find_function(void *library, const char *name, void *pointer) {
    void *found = dlsym(library, name);
    memcpy(pointer, (const void *)&found, sizeof found);
    return found;
}

/* It stays loaded, as its threads may outlive the call. */
static pare_status load_cbc(struct cbc *cbc) {
    void *library = dlopen(PARE_CBC_LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    bool found = library;
#define FIND(name) found = found && find_function(library, "Cbc_" #name, (void *)&cbc->name);
    CBC_FUNCTIONS(FIND)
    if (!found)
        return fail(PARE_UNSUPPORTED, "a target needs the solver CBC; install it (%s)", dlerror());
    dlclose(library);
    return PARE_OK;
}

pare_status knapsack_check(void) {
    return load_cbc(&(struct cbc){0});
}

/* A column for each choice, with a 1 in its list's row and its cost in the last row. */
struct program {
    struct arena arena;
    CoinBigIndex *starts;
    int *rows;
    double *entries, *ones, *losses, *lower, *upper;
};

static double least_of(const double *values, size_t count) {
    double least = values[0];
    for (size_t i = 1; i < count; i++)
        least = fmin(least, values[i]);
    return least;
}

/* The solver's tolerances are absolute, so losses are brought to a size of about 1. */
static pare_status write_program(struct program *p, const struct knapsack *problem) {
    size_t count = problem->lists * problem->choices, last = problem->lists;
    TRY(ARENA_ALLOC(&p->arena, p->starts, count + 1));
    TRY(ARENA_ALLOC(&p->arena, p->rows, 2 * count));
    TRY(ARENA_ALLOC(&p->arena, p->entries, 2 * count));
    TRY(ARENA_ALLOC(&p->arena, p->ones, count));
    TRY(ARENA_ALLOC(&p->arena, p->losses, count));
    TRY(ARENA_ALLOC(&p->arena, p->lower, last + 1));
    TRY(ARENA_ALLOC(&p->arena, p->upper, last + 1));
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += problem->losses[i];
    p->upper[last] = problem->budget;
    for (size_t list = 0, i = 0; list < last; list++) {
        double cheapest = least_of(problem->costs + i, problem->choices);
        p->lower[list] = p->upper[list] = 1;
        p->upper[last] -= cheapest;
        for (size_t end = i + problem->choices; i < end; i++) {
            p->starts[i + 1] = (CoinBigIndex)(2 * i + 2);
            p->rows[2 * i] = (int)list;
            p->rows[2 * i + 1] = (int)last;
            p->entries[2 * i] = p->ones[i] = 1;
            p->entries[2 * i + 1] = problem->costs[i] - cheapest;
            p->losses[i] = total > 0 ? problem->losses[i] * (double)count / total : 0;
        }
    }
    return PARE_OK;
}

static pare_status read_solution(size_t *chosen, const double *solution,
                                 const struct knapsack *problem) {
    double cost = 0;
    for (size_t list = 0; solution && list < problem->lists; list++) {
        const double *own = solution + list * problem->choices;
        chosen[list] = 0;
        for (size_t i = 1; i < problem->choices; i++)
            chosen[list] = own[i] > own[chosen[list]] ? i : chosen[list];
        cost += problem->costs[list * problem->choices + chosen[list]];
    }
    if (!solution || cost > problem->budget)
        return fail(PARE_UNSUPPORTED, "CBC found no choice of formats within the target");
    return PARE_OK;
}

static pare_status run_cbc(size_t *chosen, const struct cbc *cbc, const struct program *p,
                           const struct knapsack *problem) {
    int count = (int)(problem->lists * problem->choices);
    Cbc_Model *model = cbc->newModel();
    cbc->loadProblem(model, count, (int)problem->lists + 1, p->starts, p->rows, p->entries, NULL,
                     p->ones, p->losses, p->lower, p->upper);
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
    pare_status status = read_solution(chosen, cbc->bestSolution(model), problem);
    cbc->deleteModel(model);
    return status;
}

pare_status knapsack_solve(size_t *chosen, const struct knapsack *problem) {
    struct cbc cbc;
    struct program program = {0};
    TRY(load_cbc(&cbc));
    pare_status status = write_program(&program, problem);
    if (status == PARE_OK)
        status = run_cbc(chosen, &cbc, &program, problem);
    arena_free(&program.arena);
    return status;
}
