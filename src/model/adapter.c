#include "model/adapter.h"

#include "backend/training.h"
#include "base/size.h"

#define RUN_ROWS ((size_t)1024)

pare_status adapter_load(struct adapter *adapter, struct backend *backend) {
    if (!adapter_exists(adapter) || adapter->narrow)
        return PARE_OK;
    TRY(vector_load(&adapter->down, backend));
    TRY(vector_load(&adapter->up, backend));
    return DEVICE_ALLOC(backend, adapter->narrow, RUN_ROWS * adapter->down.stored.rows);
}

void adapter_unload(struct adapter *adapter, struct backend *backend) {
    vector_unload(&adapter->down, backend);
    vector_unload(&adapter->up, backend);
    RUN(backend, release, adapter->narrow);
    adapter->narrow = NULL;
}

/* narrow = scale * wide[rows, width] * factor */
static pare_status reduce(const struct adapter *adapter, struct backend *backend, const float *wide,
                          size_t rows, size_t width, struct factor factor) {
    return RUN(backend, contract,
               &(struct contraction){adapter->narrow, plain(wide), factor, rows,
                                     adapter->down.stored.rows, width, adapter->scale,
                                     .accumulate = false});
}

static pare_status add_product(struct backend *backend, float *sum, struct factor left,
                               struct factor right, size_t rows, size_t columns, size_t depth) {
    return RUN(
        backend, contract,
        &(struct contraction){sum, left, right, rows, columns, depth, 1, .accumulate = true});
}

pare_status adapter_apply(const struct adapter *adapter, struct backend *backend, float *output,
                          size_t outputs, const float *input, size_t rows) {
    size_t rank = adapter->down.stored.rows, inputs = adapter->down.stored.columns;
    for (size_t first = 0; first < rows; first += RUN_ROWS) {
        size_t count = size_min(RUN_ROWS, rows - first);
        TRY(reduce(adapter, backend, input + first * inputs, count, inputs,
                   transposed(adapter->down.device)));
        TRY(add_product(backend, output + first * outputs, plain(adapter->narrow),
                        transposed(adapter->up.device), count, outputs, rank));
    }
    return PARE_OK;
}

pare_status adapter_backward(const struct adapter *adapter, struct backend *backend,
                             float *input_gradient, const float *output_gradient,
                             const float *input, size_t rows) {
    const struct vector *down = &adapter->down, *up = &adapter->up;
    size_t rank = down->stored.rows, inputs = down->stored.columns, outputs = up->stored.rows;
    for (size_t first = 0; first < rows; first += RUN_ROWS) {
        size_t count = size_min(RUN_ROWS, rows - first);
        const float *x = input + first * inputs, *outer = output_gradient + first * outputs;
        if (up->gradient) {
            TRY(reduce(adapter, backend, x, count, inputs, transposed(down->device)));
            TRY(add_product(backend, up->gradient, transposed(outer), plain(adapter->narrow),
                            outputs, rank, count));
        }
        TRY(reduce(adapter, backend, outer, count, outputs, plain(up->device)));
        if (down->gradient)
            TRY(add_product(backend, down->gradient, transposed(adapter->narrow), plain(x), rank,
                            inputs, count));
        TRY(add_product(backend, input_gradient + first * inputs, plain(adapter->narrow),
                        plain(down->device), count, inputs, rank));
    }
    return PARE_OK;
}

pare_status adapter_merge(const struct adapter *adapter, struct backend *backend, float *weights) {
    const struct vector *down = &adapter->down, *up = &adapter->up;
    return RUN(backend, contract,
               &(struct contraction){weights, plain(up->device), plain(down->device),
                                     up->stored.rows, down->stored.columns, down->stored.rows,
                                     adapter->scale, .accumulate = true});
}
