/* How much better each completion did than the others of its prompt. */
#ifndef PARE_RL_ADVANTAGE_H
#define PARE_RL_ADVANTAGE_H

#include <stdbool.h>
#include <stddef.h>

struct advantage_rule {
    bool counts_itself; /* in its own baseline; otherwise that is left out */
    bool unscaled;      /* not divided by the deviation, nor bounded */
};

/* For one group. Equal rewards give exactly 0. A scaled advantage stays within the root of `count`,
 * which rewards of 0 and 1 never reach. */
void find_advantages(double *advantages, const double *rewards, size_t count,
                     struct advantage_rule rule);

#endif
