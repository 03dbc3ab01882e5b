/* One choice from each of several lists, at the least total loss within some budgets. */
#ifndef PARE_FIT_KNAPSACK_H
#define PARE_FIT_KNAPSACK_H

#include <stddef.h>

#include "base/error.h"

struct resource {
    const double *costs; /* [lists, choices] */
    double budget;
};

struct knapsack {
    size_t lists, choices; /* in each list */
    const double *losses;  /* [lists, choices]; a choice whose loss is not finite is not offered */
    const struct resource *resources;
    size_t resource_count;
};

/* Fails unless the solver, CBC, can be loaded. */
pare_status knapsack_check(void);

/* *found is false if nothing fits. */
pare_status knapsack_solve(size_t *chosen, bool *found, const struct knapsack *problem);

#endif
