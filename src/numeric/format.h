/* The formats of weights, and of the inputs that meet them. A format is a row of the table in
 * format.c and a file with its two routines. Those define it: back ends match them bit for bit. */
#ifndef PARE_NUMERIC_FORMAT_H
#define PARE_NUMERIC_FORMAT_H

#include <stdint.h>

#include "numeric/dtype.h"

enum format {
    FORMAT_F32,
    FORMAT_F16,
    FORMAT_BF16,
    FORMAT_FP8,   /* E4M3 times the tensor's scale */
    FORMAT_NVFP4, /* E2M1 times an E4M3 scale for each 16, times the tensor's scale */
    FORMAT_COUNT,
};

/* A format with its tensor's scale. Zeroed, it leaves values as they are. */
struct rounding {
    enum format format;
    float scale; /* dense formats have none */
};

/* A matrix in host memory, as a file stores it: a row for each output. Not aligned. */
struct weights {
    struct rounding rounding;
    size_t rows, columns;
    const uint8_t *codes, *block_scales;
};

/* `count` is a multiple of the format's block. */
typedef void format_encoder(uint8_t *codes, uint8_t *block_scales, const float *values,
                            size_t count, float scale);
typedef void format_decoder(float *values, const uint8_t *codes, const uint8_t *block_scales,
                            size_t count, float scale);

struct format_traits {
    const char *name;
    enum dtype code_type;
    float range; /* the largest magnitude at a scale of 1; 0 for dense formats */
    size_t code_bits;
    size_t block;        /* values that share a one-byte scale; 0 if there are no such scales */
    uint64_t not_finite; /* the bits that are all set in NaN and infinity; 0 if it has neither */
    format_encoder *encode;
    format_decoder *decode;
};

const struct format_traits *format_traits(enum format format);

static inline bool format_is_dense(enum format format) {
    return format_traits(format)->range == 0;
}

/* False unless `dtype` is F32, F16 or BF16. */
bool format_from_dense_dtype(enum format *format, enum dtype dtype);

size_t format_code_bytes(enum format format, size_t count);
size_t format_scale_bytes(enum format format, size_t count);

/* The rounding whose range ends at `amax`. Its scale is always a positive, normal number. */
struct rounding rounding_for_amax(enum format format, float amax);

static inline bool rounding_equal(struct rounding a, struct rounding b) {
    return a.format == b.format && a.scale == b.scale;
}

/* Rows [first, first + count), as a view. */
struct weights weights_slice(const struct weights *weights, size_t first, size_t count);
void weights_decode(float *values, const struct weights *weights);
size_t weights_bytes(const struct weights *weights);

/* For rounding at random under the scales of element `index`: either `value` itself, or the point
 * of the grid on its far side, so that over `draw` in [0, 1) its rounding is `value` on average. */
float weights_dither(const struct weights *weights, size_t index, float value, float draw);

/* Whether the codes, or the block scales, hold no NaN and no infinity. */
bool codes_are_finite(const struct weights *weights);
bool block_scales_are_finite(const struct weights *weights);

#endif
