/* Block-wise tuning. AdamW moves some of a block's tensors, so that its output comes nearer to a
 * target stream. This makes up for what fitting one layer cannot see: the errors of earlier layers
 * and blocks, and what the nonlinearity does with them. */
#ifndef PARE_FIT_TUNING_H
#define PARE_FIT_TUNING_H

#include "fit/matrices.h"
#include "model/walker.h"

/* It comes with the first five fields and the rest zeroed. Zeroed, it may be closed. */
struct tuner {
    struct block *block;
    const struct walker *walker;       /* at the block's input */
    const struct activations *targets; /* the stream as it should be after the block */
    struct metric costs;               /* of errors in the stream */
    const float *weights;              /* host, for each token */

    struct room room;
    float *output, *whitened, *gradient, *kept, *scratch;
    float *factor; /* of `costs`; NULL if errors cost nothing */
    float *gains;  /* host, for each token of a row */
    struct tuned *tensors;
    size_t tensor_count;
};

pare_status tuner_open(struct tuner *tuner);

/* A rate is a share of the tensor's RMS. `values` are the linear's, in F32. A linear whose gradient
 * is set to NULL afterwards is left alone from then on. */
pare_status tuner_add_weights(struct tuner *tuner, struct linear *linear, float *values,
                              float rate);
pare_status tuner_add_vectors(struct tuner *tuner, float rate);

/* Goes over the rows so many times, while the rates fall to zero. The block must be loaded. */
pare_status tuner_run(struct tuner *tuner, size_t passes);

void tuner_close(struct tuner *tuner);

#endif
