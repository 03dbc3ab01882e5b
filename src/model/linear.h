/* The linear layer. It carries all of compression: the weights' format, the input's rounding and
 * the observer. Blocks call it and know none of that. */
#ifndef PARE_MODEL_LINEAR_H
#define PARE_MODEL_LINEAR_H

#include "backend/backend.h"
#include "checkpoint/checkpoint.h"

/* A norm's gains, or a bias. Zeroed, it is absent. */
struct vector {
    const char *module, *part;
    struct weights stored;
    float *device; /* while loaded */
};

struct linear {
    struct stored_linear stored;
    struct vector bias;
    /* Its place among the model's linears, and that of the first which reads the same input.
     * Runtimes fuse such a group into one matrix. */
    size_t index, group;
    struct matrix *matrix; /* while loaded */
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

/* Loading twice is harmless, and so is unloading what is not loaded. */
pare_status vector_load(struct vector *vector, struct backend *backend);
void vector_unload(struct vector *vector, struct backend *backend);
pare_status linear_load(struct linear *linear, struct backend *backend);
void linear_unload(struct linear *linear, struct backend *backend);

/* `observer` may be NULL. */
pare_status linear_project(struct backend *backend, struct observer *observer,
                           const struct projection *projection);

static inline size_t linear_weight_count(const struct linear *linear) {
    return linear->stored.weights.rows * linear->stored.weights.columns;
}

#endif
