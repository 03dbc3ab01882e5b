/* Changes of basis at a junction, folded into the weights on both of its sides, so that the block
 * computes what it did and the file stays standard. Each also carries along the sample of the
 * junction's input, and the metric of its source's outputs. */
#ifndef PARE_QUANT_FOLDS_H
#define PARE_QUANT_FOLDS_H

#include "quant/statistics.h"

struct fold_site {
    struct workbench *bench;
    const struct junction *junction;
    struct input_statistics *input;
};

/* Lists of channels are the source's. With grouped heads, it has fewer than the readers. */
size_t source_channels(const struct fold_site *site);
size_t source_channel(const struct fold_site *site, size_t column);

/* Divides each channel by its scale. The scales are first moved to where a norm's gains stay exact
 * in their stored type. */
pare_status fold_scales(const struct fold_site *site, float *scales);

/* Channel i becomes what channel order[i] was. No channel leaves its run. */
pare_status fold_order(const struct fold_site *site, const uint32_t *order);

/* Mixes the channels of each run by Hadamard matrices. For a source without a gate. */
pare_status fold_rotation(const struct fold_site *site);

#endif
