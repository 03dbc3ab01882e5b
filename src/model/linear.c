#include "model/linear.h"

#include <math.h>

#include "base/memory.h"

static pare_status upload_vector(struct vector *vector, struct backend *backend, float *values) {
    size_t count = vector->stored.columns;
    weights_decode(values, &vector->stored);
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return fail(PARE_NOT_FINITE, "%s.%s holds NaN or infinity; the file is damaged",
                        vector->module, vector->part);
    TRY(DEVICE_ALLOC(backend, vector->device, count));
    return RUN(backend, upload, vector->device, values, count * sizeof *values);
}

pare_status vector_load(struct vector *vector, struct backend *backend) {
    if (!vector->module || vector->device)
        return PARE_OK;
    float *values;
    TRY(ALLOC(values, vector->stored.columns));
    pare_status status = upload_vector(vector, backend, values);
    mem_free(values);
    if (status != PARE_OK)
        vector_unload(vector, backend);
    return status;
}

void vector_unload(struct vector *vector, struct backend *backend) {
    RUN(backend, release, vector->device);
    vector->device = NULL;
}

pare_status linear_load(struct linear *linear, struct backend *backend) {
    TRY(vector_load(&linear->bias, backend));
    if (linear->matrix)
        return PARE_OK;
    TRY(stored_linear_check(&linear->stored));
    return RUN(backend, load_matrix, &linear->matrix, &linear->stored.weights);
}

void linear_unload(struct linear *linear, struct backend *backend) {
    vector_unload(&linear->bias, backend);
    RUN(backend, release_matrix, linear->matrix);
    linear->matrix = NULL;
}

static bool can_share_input(const struct linear *a, const struct linear *b) {
    return a->matrix->rounding.format == b->matrix->rounding.format &&
           rounding_equal(a->stored.input, b->stored.input);
}

pare_status linear_project(struct backend *backend, struct observer *observer,
                           const struct projection *projection) {
    const struct linear *linears = projection->linears;
    if (observer)
        TRY(observer->see(observer, linears, projection->input, projection->rows));
    struct product products[MAX_GROUP];
    for (size_t i = 0, first = 0; i < projection->count; i++) {
        products[i] = (struct product){projection->outputs[i], linears[i].matrix,
                                       linears[i].bias.device, projection->accumulate};
        if (i + 1 < projection->count && can_share_input(&linears[i], &linears[i + 1]))
            continue;
        TRY(RUN(backend, multiply,
                &(struct multiplication){projection->input, projection->rows,
                                         linears[i].stored.input, products + first,
                                         i + 1 - first}));
        first = i + 1;
    }
    return PARE_OK;
}
