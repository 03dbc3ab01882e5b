/* Block-wise tuning. Before a group is rounded, AdamW moves what is still unrounded in the block,
 * so that its output comes nearer to that of the source model. This makes up for what GPTQ cannot
 * see: the errors of earlier layers and blocks, and what the nonlinearity does with them.
 *
 * Rounded weights stay. GPTQ has balanced their errors, and a code that flips undoes that. */
#ifndef PARE_QUANT_TUNING_H
#define PARE_QUANT_TUNING_H

#include "model/walker.h"
#include "quant/workbench.h"

/* It comes with the first four fields and the rest zeroed. Zeroed, it may be closed. */
struct tuner {
    struct workbench *bench;
    const struct walker *walker;       /* at the block's input */
    const struct activations *targets; /* the source model's stream after the block */
    const struct fisher *fisher;

    struct room room;
    float *output, *whitened, *gradient, *kept, *scratch;
    float *factor;          /* of what errors in the output cost; NULL if they cost nothing */
    float *weights, *gains; /* host: for each token, and for each of a row */
    struct tuned *tensors;
    size_t tensor_count;
};

/* Once the block's inputs have their scales. */
pare_status tuner_open(struct tuner *tuner);

/* One pass over the rows. The linears before `first` are rounded. */
pare_status tuner_run(struct tuner *tuner, size_t first);

void tuner_close(struct tuner *tuner);

#endif
