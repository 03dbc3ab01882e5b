/* A tensor that the device holds as plain floats: a norm's gains, a bias, a router, a
 * convolution's taps, an adapter's factor. */
#ifndef PARE_MODEL_VECTOR_H
#define PARE_MODEL_VECTOR_H

#include "backend/backend.h"
#include "checkpoint/stored_linear.h"

/* Zeroed, it is absent. */
struct vector {
    const char *module, *part;
    struct weights stored;
    float *device;     /* while loaded */
    float *gradient;   /* while it is trained; the trainer then owns both */
    float offset;      /* of gains that do not count from 0 */
    bool reads_stream; /* it is a matrix, each of whose rows meets the normed stream */
    bool is_router, is_never_trained;
};

#define fail_vector_not_finite(module, part)                                                       \
    fail(PARE_NOT_FINITE, "%s.%s holds NaN or infinity; the file is damaged", (module), (part))

/* Loading twice is harmless, and so is unloading what is not loaded. */
pare_status vector_load(struct vector *vector, struct backend *backend);
void vector_unload(struct vector *vector, struct backend *backend);

/* Decodes weights of any format into device memory. `module` and `part` name them in the error if
 * one is not finite. */
pare_status upload_decoded(struct backend *backend, float *device, const struct weights *weights,
                           const char *module, const char *part);

pare_status upload_layer(struct backend *backend, float *device, const struct stored_linear *layer);

#endif
