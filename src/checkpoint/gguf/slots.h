/* The tensors of a new file, and the place in them of each of Hugging Face's. */
#ifndef PARE_CHECKPOINT_GGUF_SLOTS_H
#define PARE_CHECKPOINT_GGUF_SLOTS_H

#include "checkpoint/gguf/keys.h"

/* Its values come from the caller, from `layer`, or from `vector`. */
struct slot {
    const char *module, *part; /* Hugging Face's */
    const struct stored_linear *layer;
    struct weights vector; /* without codes for a scale, which its layer brings */
    const struct ggml_type *type;
    size_t values, filled;
    uint64_t offset; /* within the data */
    const struct spelling *spelling;
    struct reordering reordering;
    bool supplied;
};

/* It comes with the first field, and the rest zeroed. */
struct slots {
    const struct checkpoint_plan *plan;
    struct geometry geometry;
    struct arena arena;
    struct slot *items;
    struct gguf_tensor *tensors;
    size_t count, capacity, tensor_count, tensor_capacity;
    uint64_t bytes, padded_bytes, zero_bytes;
    size_t longest; /* row or vector */
    size_t latest;  /* that was found */
};

pare_status slots_lay_out(struct slots *slots, const struct gguf_model *model);
void slots_free(struct slots *slots);

/* NULL if there is none. */
struct slot *slots_find(struct slots *slots, const char *module, const char *part);

/* Of a layer that is not quantized. */
enum format planned_dense_format(const struct checkpoint_plan *plan, const char *module);

#endif
