#include <math.h>

#include "base/random.h"
#include "fit/knapsack.h"
#include "support/support.h"

enum {
    LISTS = 5,
    CHOICES = 4,
    RESOURCES = 2,
    ITEMS = LISTS * CHOICES
};

/* Infinite if the choice does not fit. */
static double loss_of(const size_t *chosen, const struct knapsack *problem) {
    double loss = 0, costs[RESOURCES] = {0};
    for (size_t list = 0; list < LISTS; list++) {
        loss += problem->losses[list * CHOICES + chosen[list]];
        for (size_t i = 0; i < RESOURCES; i++)
            costs[i] += problem->resources[i].costs[list * CHOICES + chosen[list]];
    }
    for (size_t i = 0; i < RESOURCES; i++)
        loss = costs[i] > problem->resources[i].budget ? INFINITY : loss;
    return loss;
}

static double brute_force(const struct knapsack *problem) {
    double least = INFINITY;
    for (size_t code = 0; code < (size_t)pow(CHOICES, LISTS); code++) {
        size_t chosen[LISTS];
        for (size_t list = 0, rest = code; list < LISTS; list++, rest /= CHOICES)
            chosen[list] = rest % CHOICES;
        least = fmin(least, loss_of(chosen, problem));
    }
    return least;
}

/* One cost is in billions, as parameters are, and the other in fractions. */
static void agrees_with_brute_force(void **state) {
    (void)state;
    size_t infeasible = 0, trials = 60;
    for (uint64_t seed = 0; seed < trials; seed++) {
        double losses[ITEMS], costs[RESOURCES][ITEMS];
        for (size_t i = 0; i < ITEMS; i++) {
            losses[i] =
                random_uniform(seed, 0, i) < 0.15F ? INFINITY : random_uniform(seed, 1, i) * 1e-3;
            costs[0][i] = round(random_uniform(seed, 2, i) * 1e9);
            costs[1][i] = random_uniform(seed, 3, i) * 1e-2;
        }
        double share = 0.25 + 0.3 * random_uniform(seed, 4, 0);
        const struct resource resources[] = {{costs[0], share * LISTS * 1e9},
                                             {costs[1], share * LISTS * 1e-2}};
        const struct knapsack problem = {LISTS, CHOICES, losses, resources, RESOURCES};
        size_t chosen[LISTS];
        bool found;
        assert_ok(knapsack_solve(chosen, &found, &problem));
        double least = brute_force(&problem);
        assert_true(found == (bool)isfinite(least));
        assert_true(!found || loss_of(chosen, &problem) <= least * (1 + 1e-4));
        infeasible += !found;
    }
    assert_in_range(infeasible, 5, trials - 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_brute_force)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
