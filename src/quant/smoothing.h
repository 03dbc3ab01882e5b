/* Chooses the folds of a junction: the scale of each channel, their order, and their rotation. */
#ifndef PARE_QUANT_SMOOTHING_H
#define PARE_QUANT_SMOOTHING_H

#include "quant/folds.h"

pare_status smooth_junction(const struct fold_site *site);

/* What an error of 1 in each of the readers' inputs costs. In host memory, and added to. */
pare_status add_input_costs(const struct layer_values *reader, size_t columns, struct room *room,
                            float *costs);

#endif
