/* Whether the planned layers can be served by several GPUs, under tensor parallelism. */
#ifndef PARE_QUANT_SPLITS_H
#define PARE_QUANT_SPLITS_H

#include "quant/plan.h"

/* Fails if a cut into `parts` would go through a group or a tile. */
pare_status splits_check(const struct plan *plan, size_t parts);

#endif
