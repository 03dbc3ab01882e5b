/* A linear layer's three products in FP8. Each side is cast from its original, with its blocks
 * along the dimension that is summed. */
#ifndef PARE_MODEL_FP8_PRODUCTS_H
#define PARE_MODEL_FP8_PRODUCTS_H

#include "backend/training.h"

enum fp8_role {
    FP8_INPUT,
    FP8_WEIGHTS,
    FP8_GRADIENT,
    FP8_ROLES,
};

/* What the layers of a model share. */
struct fp8_caster {
    size_t block; /* of values that share a scale; FP8_WHOLE for the tensor */
    bool square_weights, wide_gradients, powers_of_two;
    /* Room for a cast input and for a cast gradient. It grows as needed. */
    struct fp8_room {
        uint8_t *codes;
        float *steps;
        size_t code_capacity, step_capacity;
    } rooms[2];
};

struct fp8_layer {
    struct fp8_caster *caster;
    /* For the forward product, and for the input's gradient. Square tiles serve both. */
    struct fp8_tensor weights[2];
    /* Under delayed scaling: the scale of each role, and on the device its largest magnitude in
     * this step. Otherwise zeros and NULL. */
    float scales[FP8_ROLES];
    float *amaxes;
};

void fp8_caster_close(struct fp8_caster *caster, struct backend *backend);

/* Of a layer's weights, with their steps. */
size_t fp8_weight_bytes(const struct fp8_caster *caster, size_t outputs, size_t inputs);

/* Takes the memory at the first call, or the first after a release. */
pare_status fp8_cast_weights(struct fp8_layer *layer, struct backend *backend, const float *values,
                             size_t outputs, size_t inputs);
void fp8_release_weights(struct fp8_layer *layer, struct backend *backend);

/* `follows` says that the layer before had the same input, whose cast may then serve again. */
pare_status fp8_forward(const struct fp8_layer *layer, struct backend *backend,
                        const struct product *product, const float *input, size_t rows,
                        bool follows);

struct fp8_gradients {
    const float *input, *output;
    size_t rows;
    float *weights; /* added to; may be NULL */
    float *input_gradient;
    bool accumulate; /* add to `input_gradient` */
    bool follows;    /* the layer before had the same input, and a gradient of its weights */
};

pare_status fp8_backward(const struct fp8_layer *layer, struct backend *backend,
                         const struct fp8_gradients *gradients);

#endif
