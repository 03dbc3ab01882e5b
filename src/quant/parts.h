/* A block, put on the workbench. One that has parts comes a part at a time, each with a sweep of
 * its own over the tokens that reach it, so memory follows one expert and not the layer. */
#ifndef PARE_QUANT_PARTS_H
#define PARE_QUANT_PARTS_H

#include "quant/sweep.h"

struct bench_task {
    struct block *block;
    bool needs_rows, needs_fisher;
    pare_status (*work)(void *user, struct sweep *, struct workbench *);
    void *user;
};

/* With parts, the sweep's own stream stays as it is. */
pare_status sweep_work_on(struct sweep *sweep, const struct bench_task *task);

#endif
