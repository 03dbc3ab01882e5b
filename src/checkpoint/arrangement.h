/* How a quantized layer lies in safetensors tensors. A convention fills one in; one reader and one
 * writer then serve all conventions. */
#ifndef PARE_CHECKPOINT_ARRANGEMENT_H
#define PARE_CHECKPOINT_ARRANGEMENT_H

#include "checkpoint/checkpoint.h"

enum part {
    PART_CODES,
    PART_STEPS, /* as numeric/ holds them if they are bytes; else one number for each grid */
    PART_ZEROS,
    PART_SHAPE,
    PART_SCALE,
    PART_FP8_SCALE, /* for kernels that turn the decoded weights into FP8; no factor of them */
    PART_INPUT_SCALE,
    PART_CACHE_SCALE,
    PART_COUNT,
};

enum code_order {
    ORDER_ROWS,         /* as in numeric/, but a row may be padded */
    ORDER_OFFSET_BYTES, /* the same, with 128 added to each byte */
    ORDER_ROW_PAIRS,    /* a byte holds a column of two rows, in two's complement */
    /* These are only read. */
    ORDER_WHOLE_BYTES, /* four-bit integers, a byte each */
    ORDER_GPTQ,        /* a word holds eight columns of a row; words, steps and zeros are turned */
    ORDER_AWQ,         /* a word holds eight rows of a column, the even ones first */
};

struct arrangement {
    /* Their names come after the module's, and are NULL for parts that the layer lacks. */
    struct tensor parts[PART_COUNT];
    enum code_order order;
    bool scales_divide;      /* an NVFP4 tensor's scale is stored as its reciprocal */
    bool cache_on_attention; /* the cache's scale belongs to the module above */
    unsigned zero_shortfall; /* what the stored zero points lack */
};

static inline struct tensor matrix_part(const char *name, enum dtype dtype, size_t rows,
                                        size_t columns) {
    return (struct tensor){.name = name, .dtype = dtype, .rank = 2, .shape = {rows, columns}};
}

/* `rank` is 0 or 1. */
static inline struct tensor scalar_part(const char *name, size_t rank) {
    return (struct tensor){.name = name, .dtype = DTYPE_F32, .rank = rank, .shape = {1}};
}

/* The codes as numeric/ holds them. */
struct tensor codes_part(const char *name, const struct weights *weights);

/* A matrix with an entry for each grid. Steps that are no bytes get the type `floats`. */
struct tensor steps_part(const char *name, const struct weights *weights, enum format floats);

/* Nameless if the layer's cache is exact. */
struct tensor cache_part(const struct stored_linear *layer, size_t rank);

/* Whether a format's steps are bytes, which every layout takes as they are. */
bool steps_are_bytes(enum format format);

pare_status part_name(char name[static PATH_MAX], const struct arrangement *arrangement,
                      const char *module, enum part part);

/* A scale as its tensor holds it, and the way back. */
float scale_to_file(const struct arrangement *arrangement, enum part part,
                    struct rounding rounding);
float scale_from_file(const struct arrangement *arrangement, enum part part, enum format format,
                      float stored);

uint64_t arrangement_bytes(const struct arrangement *arrangement);

/* Checks and claims the tensors. `layer` comes with its formats, and gets its codes and scales. */
pare_status arrangement_read(struct checkpoint *checkpoint, const struct arrangement *arrangement,
                             struct stored_linear *layer);

/* The bytes of a part that holds more than one scale: a view of `weights` where that is possible.
 * *copy is to be freed in any case. */
pare_status arrangement_encode(const uint8_t **bytes, uint8_t **copy,
                               const struct arrangement *arrangement, enum part part,
                               const struct weights *weights);

size_t part_bytes(const struct tensor *part);

#endif
