/* A format for each fused group, under --target-bits or --target-size. */
#ifndef PARE_QUANT_BUDGET_H
#define PARE_QUANT_BUDGET_H

#include "quant/sweep.h"

enum {
    MOST_CANDIDATES = 8
};

/* Zeroed, it may be closed. */
struct budget {
    struct plan *plan;
    const struct scheme *candidates[MOST_CANDIDATES + 2]; /* the qformat, the others, then NULL */
    size_t choices;
    size_t *groups; /* their first layers */
    size_t group_count;
    double *losses, *costs; /* [groups, choices], in nats and in bytes */
    double bytes;
    uint64_t growth_bytes; /* what the target may add to the plan that was priced */
    size_t *chosen;
    size_t trials; /* of a format in a group, so far; the ranks take turns at them */
};

/* Leaves the plan with a mixture of all candidates, for a layout to be chosen by. */
pare_status budget_open(struct budget *budget, struct plan *plan);
void budget_close(struct budget *budget);

/* Gives every group one candidate, for the plan to be checked with. */
void budget_assume(const struct budget *budget, size_t choice);

/* Refuses a target that cannot be met. *output_bytes comes as the size of the output with the
 * plan's mixture, and becomes the size under the target. */
pare_status budget_price(struct budget *budget, enum layout layout, uint64_t *output_bytes,
                         const pare_reporter *reporter);

/* Gives the plan the best formats: those that an earlier run left in `folder`, or else by a sweep
 * that is not yet open. */
pare_status budget_choose(struct budget *budget, struct sweep *sweep, const char *folder);

#endif
