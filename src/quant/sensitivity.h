/* The KL that a format would add in one fused group. The group is really folded and rounded by the
 * method, since that mends some layers far more than others, and its errors are then weighed by the
 * Fisher information. */
#ifndef PARE_QUANT_SENSITIVITY_H
#define PARE_QUANT_SENSITIVITY_H

#include "quant/sweep.h"

/* Folds the block, and takes the rows through it unrounded. The workbench has the Fisher
 * information. */
pare_status sensitivity_observe(struct sweep *sweep, struct workbench *bench,
                                struct statistics *statistics);

/* For the group that begins at the block's linear `first`. */
pare_status sensitivity_of(double *loss, const struct statistics *statistics, size_t first,
                           const struct scheme *scheme);

#endif
