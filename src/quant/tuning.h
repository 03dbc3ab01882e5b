/* Block-wise tuning: AdamW moves a rounded block's latent weights and norms until its output is
 * nearer to that of the unrounded block, as the Fisher information measures it. This sees what GPTQ
 * cannot: the block's nonlinearity, and how the errors of its layers meet. */
#ifndef PARE_QUANT_TUNING_H
#define PARE_QUANT_TUNING_H

#include "model/walker.h"
#include "quant/workbench.h"

/* Zeroed, it may be closed. */
struct tuner {
    struct workbench *bench;
    const struct walker *walker;
    struct room room;
    struct activations targets;
    size_t longest; /* row */
    float *output, *gradient, *kept, *scratch, *metric;
    struct tuned *tensors;
    size_t tensor_count;
};

/* Notes the outputs of the block, which must be shown with its values. */
pare_status tuner_open(struct tuner *tuner, struct workbench *bench, const struct walker *walker);

/* Once the block is rounded. */
pare_status tuner_run(struct tuner *tuner);

void tuner_close(struct tuner *tuner);

#endif
