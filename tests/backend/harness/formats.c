#include "formats.h"

#include "base/size.h"
#include "numeric/minifloat.h"

static const struct rounding variants[] = {
    {FORMAT_FP8_GROUPED, .group = 128},
    {FORMAT_FP8_TILED, .step_type = FORMAT_BF16},
    {FORMAT_INT8, .group = 32, .step_type = FORMAT_F16},
    {FORMAT_INT4, .group = 48, .step_type = FORMAT_BF16},
    {FORMAT_INT4_ASYMMETRIC, .group = 16, .step_type = FORMAT_F16},
    {FORMAT_INT4_ASYMMETRIC, .group = 128, .step_type = FORMAT_BF16},
};

size_t rounding_count(void) {
    return FORMAT_COUNT + COUNT_OF(variants);
}

struct rounding rounding_at(size_t index) {
    return index < FORMAT_COUNT ? (struct rounding){.format = (enum format)index}
                                : variants[index - FORMAT_COUNT];
}

size_t fitting_width(struct rounding rounding, size_t columns) {
    return round_up(columns, rounding_multiple(rounding));
}

/* Files promise no alignment. */
static uint8_t *odd_bytes(struct trial *trial, size_t count) {
    return (uint8_t *)host_alloc(trial, count + 1, 1) + 1;
}

struct weights host_encode(struct trial *trial, const float *values, size_t rows, size_t columns,
                           struct rounding rounding) {
    uint8_t *grids = odd_bytes(trial, rows * rounding_scale_bytes(rounding, columns));
    return weights_encode(odd_bytes(trial, format_code_bytes(rounding.format, rows * columns)),
                          &(struct scaled_values){values, grids, rows, columns, rounding});
}

float *host_decode(struct trial *trial, const struct weights *weights) {
    float *values = host_alloc(trial, weights->rows * weights->columns, sizeof *values);
    weights_decode(values, weights);
    return values;
}

/* A tensor's scale is applied to the sums, and what stands under one is exact in BF16. */
float *narrowed(struct trial *trial, const struct weights *weights) {
    float *values = host_decode(trial, weights);
    if (!format_has_scale(weights->rounding.format))
        for (size_t i = 0; i < weights->rows * weights->columns; i++)
            values[i] = bf16_decode(bf16_encode(values[i]));
    return values;
}
