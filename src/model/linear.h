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
    struct fp8_layer *fp8; /* while its products are those of FP8 training, which need no matrix */
    const struct fp8_scheme
        *cast; /* as in a multiplication, while its matrix serves FP8 rollouts */
};

struct back_projection;
struct pass;

/* Every calibration method is one. What it has no use for is NULL. */
struct observer {
    /* The input of a group of linears, before it is rounded. */
    pare_status (*see)(struct observer *, const struct linear *first, const float *input,
                       size_t rows);
    /* Keys or values on their way into the cache, before they are rounded. */
    pare_status (*see_cached)(struct observer *, const struct linear *, const float *, size_t rows);
    /* Mamba's values, before they are convolved. */
    pare_status (*see_values)(struct observer *, const float *, size_t rows);
    pare_status (*see_gradients)(struct observer *, const struct back_projection *);
    /* From the walker, when a batch has left the block. */
    pare_status (*see_batch)(struct observer *, const struct pass *, size_t first_token);
};

enum {
    MAX_GROUP = 4
};

/* outputs[i] = linears[i] applied to `input`. Without outputs, the input is only observed. */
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
    const uint32_t
        *places; /* host: the rows' tokens, where only some of a pass's come; else NULL */
};

/* Loading twice is harmless, and so is unloading what is not loaded. */
pare_status linear_load(struct linear *linear, struct backend *backend);
void linear_unload(struct linear *linear, struct backend *backend);

/* Loads F32 values from the device in place of the stored weights, or of earlier such values. */
pare_status linear_show_values(struct linear *linear, struct backend *backend, const float *values);

/* `observer` may be NULL. */
pare_status linear_project(struct backend *backend, struct observer *observer,
                           const struct projection *projection);

/* Rounds a linear's keys or values as the cache holds them. */
pare_status linear_round_cached(struct backend *backend, struct observer *observer,
                                const struct linear *linear, float *outputs, size_t rows);

/* Also adds to the gradient of every part that has one. */
pare_status linear_backward(struct backend *backend, struct observer *observer,
                            const struct back_projection *projection);

bool linear_is_trained(const struct linear *linear);

static inline bool linear_is_loaded(const struct linear *linear) {
    return linear->matrix || linear->fp8;
}

static inline size_t linear_weight_count(const struct linear *linear) {
    return linear->stored.weights.rows * linear->stored.weights.columns;
}

#endif
