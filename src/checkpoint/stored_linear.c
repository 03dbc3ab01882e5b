#include "checkpoint/stored_linear.h"

#include "base/memory.h"

static pare_status unpack(struct held_rows *held, const struct stored_linear *linear,
                          size_t first) {
    struct weights *rows = &held->weights;
    size_t code_bytes = format_code_bytes(rows->rounding.format, rows->columns);
    size_t scale_bytes = rounding_scale_bytes(rows->rounding, rows->columns);
    TRY(ALLOC(held->copy, weights_bytes(rows)));
    uint8_t *scales = scale_bytes ? held->copy + weights_code_bytes(rows) : NULL;
    for (size_t i = 0; i < rows->rows; i++)
        linear->packing->unpack_row(linear->packing, &linear->weights, first + i,
                                    held->copy + i * code_bytes,
                                    scales ? scales + i * scale_bytes : NULL);
    rows->codes = held->copy;
    rows->block_scales = scales;
    return PARE_OK;
}

pare_status stored_linear_read(struct held_rows *held, const struct stored_linear *linear,
                               size_t first, size_t count) {
    held_rows_free(held);
    if (linear->packing) {
        held->weights = linear->weights;
        held->weights.rows = count;
        TRY(unpack(held, linear, first));
    } else {
        held->weights = weights_slice(&linear->weights, first, count);
    }
    /* A dense weight that is not finite shows in the activations. */
    if (is_quantized(linear) && !codes_are_finite(&held->weights))
        return fail(PARE_NOT_FINITE, "%s.weight holds NaN; the file is damaged", linear->module);
    if (!block_scales_are_finite(&held->weights))
        return fail(PARE_NOT_FINITE, "%s.weight_scale holds NaN; the file is damaged",
                    linear->module);
    return PARE_OK;
}

void held_rows_free(struct held_rows *held) {
    mem_free(held->copy);
    *held = (struct held_rows){0};
}

pare_status stored_linear_decode(float *values, const struct stored_linear *linear, size_t first,
                                 size_t count) {
    struct held_rows held = {0};
    pare_status status = stored_linear_read(&held, linear, first, count);
    if (status == PARE_OK)
        weights_decode(values, &held.weights);
    held_rows_free(&held);
    return status;
}
