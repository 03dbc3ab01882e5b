/* The linear layer. It carries all of compression: the weights' format, the input's rounding,
 * the adapter and the observer. Blocks call it and know none of that. */
#ifndef PARE_MODEL_LINEAR_H
#define PARE_MODEL_LINEAR_H

#include "checkpoint/checkpoint.h"
#include "model/adapter.h"

struct linear {
    struct stored_linear stored;
    struct vector bias;
    struct adapter adapter;
    /* Its place among the model's linears, and that of the first which reads the same input.
     * Runtimes fuse such a group into one matrix. */
    size_t index, group;
    struct matrix *matrix; /* while loaded */
    float *gradient;       /* of the weights as rounded, while they are trained */
};

/* Sees the input of each group of linears, before it is rounded. Every calibration method is one.
 */
struct observer {
    pare_status (*see)(struct observer *, const struct linear *first, const float *input,
                       size_t rows);
};

enum {
    MAX_GROUP = 4
};

/* outputs[i] = linears[i] applied to `input`. */
struct projection {
    const struct linear *linears;
    size_t count;
    float *outputs[MAX_GROUP];
    const float *input;
    size_t rows;
    bool accumulate;
};

/* The way back. Both roundings pass gradients straight through. */
struct back_projection {
    const struct linear *linears;
    size_t count;
    const float *output_gradients[MAX_GROUP];
    const float *input;
    size_t rows;
    float *input_gradient; /* is written; not `input` */
};

/* Loading twice is harmless, and so is unloading what is not loaded. */
pare_status linear_load(struct linear *linear, struct backend *backend);
void linear_unload(struct linear *linear, struct backend *backend);

/* `observer` may be NULL. */
pare_status linear_project(struct backend *backend, struct observer *observer,
                           const struct projection *projection);

/* Also adds to the gradient of every part that has one. */
pare_status linear_backward(struct backend *backend, const struct back_projection *projection);

bool linear_is_trained(const struct linear *linear);

static inline size_t linear_weight_count(const struct linear *linear) {
    return linear->stored.weights.rows * linear->stored.weights.columns;
}

#endif
