/* One choice from each of several lists, at the least total loss within a total cost. */
#ifndef PARE_QUANT_KNAPSACK_H
#define PARE_QUANT_KNAPSACK_H

#include <stddef.h>

#include "base/error.h"

struct knapsack {
    size_t lists, choices;        /* in each list */
    const double *losses, *costs; /* [lists, choices] */
    double budget;                /* enough for the cheapest of every list */
};

/* Fails unless the solver, CBC, can be loaded. */
pare_status knapsack_check(void);

pare_status knapsack_solve(size_t *chosen, const struct knapsack *problem);

#endif
