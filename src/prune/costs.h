/* What a shape costs, and the targets that bound it. Costs add up over blocks. */
#ifndef PARE_PRUNE_COSTS_H
#define PARE_PRUNE_COSTS_H

#include "prune/shape.h"
#include "prune/study.h"

enum cost {
    COST_PARAMETERS,
    COST_ACTIVE,
    COST_MEMORY,  /* in MiB */
    COST_LATENCY, /* in ms; 0 without such a target, and until the study has its cache */
    COST_KINDS,
};

struct costs {
    double of[COST_KINDS];
};

pare_status cut_costs(struct costs *costs, struct study *study, size_t index, const struct cut *cut,
                      size_t width);

/* Of the embedding, the last norm and the head. */
pare_status ends_costs(struct costs *costs, struct study *study, size_t width);

pare_status shape_costs(struct costs *costs, struct study *study, const struct shape *shape);

const char *cost_flag(enum cost cost);
pare_limit target_of(const pare_prune_options *options, enum cost cost);

/* No one asks for a count of 1 or less, so that is meant as a share. */
static inline pare_limit count_or_share(pare_limit limit) {
    return (pare_limit){limit.value, limit.is_share || limit.value <= 1};
}

/* Infinite where there is no target. */
double limit_value(pare_limit limit, double source);
struct costs limits_of(const pare_prune_options *options, const struct costs *source);

/* The options have one target, *cost. An entry of their sweep replaces its value. */
struct costs swept_limits(enum cost *cost, const pare_prune_options *options,
                          const struct costs *source, size_t index);

bool costs_within(const struct costs *costs, const struct costs *limits);

/* Fails, and names the nearest target that can be met, unless `least` is within the limits. */
pare_status check_feasible(const struct costs *least, const struct costs *limits,
                           const struct costs *source);

pare_costs public_costs(const struct costs *costs);
json_t *describe_costs(const struct costs *costs);

#endif
