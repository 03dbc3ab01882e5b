/* A low-rank addition to a linear layer: scale * up * down * x, on the input as it came. */
#ifndef PARE_MODEL_ADAPTER_H
#define PARE_MODEL_ADAPTER_H

#include "model/vector.h"

/* Zeroed, it is absent. */
struct adapter {
    struct vector down; /* [rank, inputs] */
    struct vector up;   /* [outputs, rank] */
    float scale;
    float *narrow; /* while loaded: room for some rows between the two */
};

static inline bool adapter_exists(const struct adapter *adapter) {
    return adapter->down.module;
}

/* As for vectors, both are harmless to repeat. */
pare_status adapter_load(struct adapter *adapter, struct backend *backend);
void adapter_unload(struct adapter *adapter, struct backend *backend);

/* Adds to `output`, which may be cut to its first `outputs` columns. */
pare_status adapter_apply(const struct adapter *adapter, struct backend *backend, float *output,
                          size_t outputs, const float *input, size_t rows);

/* Adds to `input_gradient`, and to the gradients of the factors that have one. */
pare_status adapter_backward(const struct adapter *adapter, struct backend *backend,
                             float *input_gradient, const float *output_gradient,
                             const float *input, size_t rows);

/* Adds scale * up * down to the layer's weights. */
pare_status adapter_merge(const struct adapter *adapter, struct backend *backend, float *weights);

#endif
