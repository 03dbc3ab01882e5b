/* From a layer's values to its codes, by the method's search and feedback. */
#ifndef PARE_QUANT_FITTER_H
#define PARE_QUANT_FITTER_H

#include "fit/matrices.h"
#include "quant/method.h"

/* Serves the layers that read one input. It comes with the first five fields. */
struct fitter {
    struct room *room;
    const struct method *method;
    size_t columns;
    struct metric inputs;
    bool rounds_inputs;

    float *factor;
    uint32_t *order;
    size_t ordered_group;
    bool is_factored;
    enum setback setback;
};

struct layer_values {
    const char *module;
    float *values; /* they become the latents */
    uint8_t *codes, *block_scales;
    size_t rows;
    struct rounding rounding;
    struct metric outputs;
};

/* The rounding with the tensor's scale for values up to `amax`, and for the method's search. */
struct rounding rounding_for_method(struct rounding rounding, const struct method *method,
                                    float amax);

pare_status round_layer(struct fitter *fitter, const struct layer_values *layer);

#endif
