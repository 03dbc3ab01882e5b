/* Matrices in any format, and the scalar routines that define their rounding. */
#ifndef PARE_NUMERIC_WEIGHTS_H
#define PARE_NUMERIC_WEIGHTS_H

#include "numeric/format.h"

/* A row for each output, of codes and of frames of grids. Not aligned. */
struct weights {
    struct rounding rounding;
    size_t rows, columns;
    const uint8_t *codes, *block_scales;
};

/* Values on their way to codes, with the grids that they are rounded on. */
struct scaled_values {
    const float *values;
    uint8_t *block_scales;
    size_t rows, columns;
    struct rounding rounding;
};

static inline size_t weights_code_bytes(const struct weights *weights) {
    return format_code_bytes(weights->rounding.format, weights->rows * weights->columns);
}

static inline size_t weights_scale_bytes(const struct weights *weights) {
    return weights->rows * rounding_scale_bytes(weights->rounding, weights->columns);
}

static inline size_t weights_bytes(const struct weights *weights) {
    return weights_code_bytes(weights) + weights_scale_bytes(weights);
}

/* Rows [first, first + count), as a view. */
struct weights weights_slice(const struct weights *weights, size_t first, size_t count);
struct scaled_values scaled_slice(const struct scaled_values *values, size_t first, size_t count);

/* A group's grid, from its row's frames, with the tensor's scale applied. */
static inline struct grid row_grid(const struct format_traits *format, float scale,
                                   const uint8_t *frames, size_t group) {
    const struct grid_codec *codec = format->grids;
    if (!codec)
        return (struct grid){scale, 0};
    struct grid grid = codec->frame_groups == 1
                           ? codec->read(frames + group * codec->frame_bytes, 0)
                           : codec->read(frames + group / codec->frame_groups * codec->frame_bytes,
                                         group % codec->frame_groups);
    return (struct grid){grid.step * scale, grid.offset * scale};
}

struct grid weights_grid(const struct weights *weights, size_t row, size_t column);

/* The least and the greatest of some values, and of zero. */
struct extent {
    float low, high;
};

typedef struct extent extent_finder(const float *values, size_t count);

/* Sets the grids by the format's plain rule. A back end may bring a faster `find`; else NULL. */
void fit_grids(const struct scaled_values *values, extent_finder *find);

/* To the nearest code on the grids. A grid whose step is 0 gets the element 0. */
void encode_on_grids(uint8_t *codes, const struct scaled_values *values);

/* Both of the above. A dense format is simply converted. */
struct weights weights_encode(uint8_t *codes, const struct scaled_values *values);

void weights_decode(float *values, const struct weights *weights);

/* For rounding at random on the grid of one weight: either `value` itself, or the point of the grid
 * on its far side, so that over `draw` in [0, 1) its rounding is `value` on average. */
float weights_dither(const struct weights *weights, size_t row, size_t column, float value,
                     float draw);

/* Whether the codes, or the grids, hold no NaN and no infinity. */
bool codes_are_finite(const struct weights *weights);
bool block_scales_are_finite(const struct weights *weights);

#endif
