/* The files of a pruned model. */
#ifndef PARE_PRUNE_OUTPUT_H
#define PARE_PRUNE_OUTPUT_H

#include "prune/shape.h"
#include "prune/study.h"

/* The weights, the config and the companions, into an empty folder. */
pare_status write_pruned(const char *folder, const struct study *study, const struct shape *shape);

/* Minitron's scores, and the channels that remain. docs/pruning.md lists the tensors. */
pare_status write_importance(const char *folder, const struct study *study,
                             const struct shape *shape);

#endif
