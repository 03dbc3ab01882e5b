/* From floats to the tensors of FP8 training. */
#include "backend/cpu/kernels/casting.h"

#define PATCH_VECTORS (FP8_LARGEST_TILE / LANES)

/* Up to FP8_LARGEST_TILE columns of some rows. */
struct patch {
    size_t row, rows, column, columns;
};

/* The largest magnitude in each column, which is not finite if a value is not. */
INLINE void find_amaxes(vfloat *amaxes, const float *values, size_t stride, struct patch patch) {
    for (size_t row = 0; row < patch.rows; row++, values += stride)
        for (size_t i = 0; i < patch.columns; i += LANES) {
            vfloat sizes = size_for_amax(load_up_to(values + i, patch.columns - i));
            amaxes[i / LANES] = row ? larger(amaxes[i / LANES], sizes) : sizes;
        }
}

/* Turns the columns' amaxes into their scales, and stores the steps. */
INLINE void fit_scales(vfloat *amaxes, const struct fp8_tensor *tensor, struct patch patch) {
    const size_t width = tensor->scheme.tile_columns;
    float *steps = fp8_step_at(tensor, patch.row, patch.column);
    for (size_t i = 0; width == 1 && i < patch.columns; i += LANES) {
        amaxes[i / LANES] = scales_for(tensor->scheme, amaxes[i / LANES]);
        store_up_to(steps + i, 1 / amaxes[i / LANES], patch.columns - i);
    }
    for (size_t first = 0; width > 1 && first < patch.columns; first += width) {
        size_t end = size_min(first + width, patch.columns);
        vfloat amax = amaxes[first / LANES];
        for (size_t i = first + LANES; i < end; i += LANES)
            amax = larger(amax, amaxes[i / LANES]);
        vfloat scale = scales_for(tensor->scheme, splat(lane_max(amax)));
        for (size_t i = first; i < end; i += LANES)
            amaxes[i / LANES] = scale;
        *steps++ = 1 / scale[0];
    }
}

INLINE void encode_patch(struct minifloat type, uint8_t *codes, const float *values, size_t stride,
                         struct patch patch, const vfloat *scales) {
    for (size_t row = 0; row < patch.rows; row++, codes += stride, values += stride)
        for (size_t i = 0; i < patch.columns; i += LANES) {
            size_t left = patch.columns - i;
            vfloat scaled = load_up_to(values + i, left) * scales[i / LANES];
            /* The next patch's rows lie too far apart for the processor to see them coming. */
            if (patch.column + FP8_LARGEST_TILE + i < stride)
                __builtin_prefetch(values + FP8_LARGEST_TILE + i, 0, 2);
            uint8_t last[LANES];
            store_low_bytes(left < LANES ? last : codes + i, encode_minifloat(type, scaled));
            if (left < LANES)
                memcpy(codes + i, last, left);
        }
}

void AT_LEVEL(cast_band)(const struct cast *job, size_t row, size_t rows) {
    const struct fp8_tensor tensor = job->to;
    vfloat scales[PATCH_VECTORS];
    for (size_t i = 0; i < PATCH_VECTORS; i++)
        scales[i] = splat(job->scale);
    for (size_t column = 0; column < tensor.columns; column += FP8_LARGEST_TILE) {
        struct patch patch = {row, rows, column,
                              size_min(FP8_LARGEST_TILE, tensor.columns - column)};
        size_t at = row * tensor.columns + column;
        if (tensor.scheme.tile_rows != FP8_WHOLE) {
            find_amaxes(scales, job->values + at, tensor.columns, patch);
            fit_scales(scales, &tensor, patch);
        }
        if (tensor.scheme.is_e5m2)
            encode_patch(E5M2, tensor.codes + at, job->values + at, tensor.columns, patch, scales);
        else
            encode_patch(E4M3, tensor.codes + at, job->values + at, tensor.columns, patch, scales);
    }
}
