/* The time that a block takes in a step of decoding, on this device. */
#ifndef PARE_PRUNE_LATENCY_H
#define PARE_PRUNE_LATENCY_H

#include "prune/study.h"

/* Only the block's kind and sizes count; it may be the head. A time is measured once, and then
 * comes from the cache. */
pare_status block_latency(double *milliseconds, struct study *study, const struct block *block);

#endif
