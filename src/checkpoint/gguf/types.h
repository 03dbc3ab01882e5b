/* ggml's tensor types. A row is a run of blocks, each with the codes and grids of a few values. */
#ifndef PARE_CHECKPOINT_GGUF_TYPES_H
#define PARE_CHECKPOINT_GGUF_TYPES_H

#include "checkpoint/stored_linear.h"

/* Holds `width` bits of every code. Each `run` bytes take the next `run` codes in their lowest
 * bits, then as many in the bits above, until they are full. */
struct plane {
    size_t offset, width, run;
};

struct ggml_type {
    uint32_t id;
    uint32_t file_type; /* of a file that is mostly of this type */
    enum format format;
    size_t values, bytes; /* of a block */
    size_t frames;        /* where its grids begin */
    struct plane low, high;
};

/* NULL for a type that pare does not read. */
const struct ggml_type *ggml_type_by_id(uint32_t id);
const char *ggml_type_name(uint32_t id);

/* The type with the same elements, whose groups divide the format's. NULL if there is none. */
const struct ggml_type *ggml_type_for(struct rounding rounding);

static inline size_t ggml_row_bytes(const struct ggml_type *type, size_t columns) {
    return columns / type->values * type->bytes;
}

/* `row` is in the type's own format, or in one for which ggml_type_for gave the type. In that case
 * it fails on a step that the type cannot hold exactly. */
pare_status ggml_pack_row(uint8_t *blocks, const struct ggml_type *type, const struct weights *row);

void ggml_unpack_row(uint8_t *codes, uint8_t *frames, const struct ggml_type *type,
                     const uint8_t *blocks, size_t columns);

#endif
