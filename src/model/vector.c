#include "model/vector.h"

#include "base/memory.h"

#define RUN_VALUES ((size_t)1 << 16)

pare_status upload_decoded(struct backend *backend, float *device, const struct weights *weights,
                           const char *module, const char *part) {
    size_t columns = weights->columns;
    size_t run = size_min(size_max(RUN_VALUES / columns, 1), weights->rows);
    float *values;
    TRY(ALLOC(values, run * columns));
    pare_status status = PARE_OK;
    for (size_t first = 0; status == PARE_OK && first < weights->rows; first += run) {
        struct weights rows = weights_slice(weights, first, size_min(run, weights->rows - first));
        weights_decode(values, &rows);
        struct weights decoded = {
            .rows = rows.rows, .columns = columns, .codes = (uint8_t *)values};
        status = codes_are_finite(&decoded) ? RUN(backend, upload, device + first * columns, values,
                                                  weights_bytes(&decoded))
                                            : fail_vector_not_finite(module, part);
    }
    mem_free(values);
    return status;
}

pare_status upload_layer(struct backend *backend, float *device,
                         const struct stored_linear *layer) {
    size_t rows = layer->weights.rows, columns = layer->weights.columns;
    size_t run = size_max(4 * RUN_VALUES / columns, 1);
    struct held_rows held = {0};
    pare_status status = PARE_OK;
    for (size_t first = 0; status == PARE_OK && first < rows; first += run) {
        status = stored_linear_read(&held, layer, first, size_min(run, rows - first));
        if (status == PARE_OK)
            status = upload_decoded(backend, device + first * columns, &held.weights, layer->module,
                                    "weight");
    }
    held_rows_free(&held);
    return status;
}

pare_status vector_load(struct vector *vector, struct backend *backend) {
    if (!vector->module || vector->device)
        return PARE_OK;
    TRY(DEVICE_ALLOC(backend, vector->device, vector->stored.rows * vector->stored.columns));
    pare_status status =
        upload_decoded(backend, vector->device, &vector->stored, vector->module, vector->part);
    if (status != PARE_OK)
        vector_unload(vector, backend);
    return status;
}

void vector_unload(struct vector *vector, struct backend *backend) {
    RUN(backend, release, vector->device);
    vector->device = NULL;
}
