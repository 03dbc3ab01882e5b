/* Merging an adapter into quantized weights. */
#ifndef PARE_TRAIN_MERGING_H
#define PARE_TRAIN_MERGING_H

#include "train/latents.h"

/* Leaves in `room` the values and block scales that round to the layer with its update. `trained`
 * holds the layer's weights if they were trained too, and is NULL otherwise. */
pare_status merge_quantized(struct backend *backend, const struct linear *linear,
                            const struct rounder *trained, const struct rounder *room,
                            uint64_t seed);

#endif
