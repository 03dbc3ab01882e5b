/* Where a GGUF file holds each of Hugging Face's tensors, and in what order and form. */
#ifndef PARE_CHECKPOINT_GGUF_NAMES_H
#define PARE_CHECKPOINT_GGUF_NAMES_H

#include "checkpoint/gguf/architectures.h"
#include "checkpoint/gguf/file.h"

struct place {
    const struct spelling *spelling; /* NULL for what llama.cpp has no place for */
    char name[GGUF_NAME_MAX];        /* in the file */
    bool is_stacked;
    size_t expert;
};

struct place place_of(const struct architecture *architecture, const char *module,
                      const char *part);

/* The other way. `name` is Hugging Face's, with its part; that of a stack has this expert's number.
 */
struct place place_named(char name[static PATH_MAX], const struct architecture *architecture,
                         const char *in_file, size_t expert);

/* The sizes that orders and forms depend on. */
struct geometry {
    const struct architecture *architecture;
    size_t width, head_size;
    size_t groups, heads, key_size, taps; /* of recurrent blocks */
    float query_gain;
};

/* From `start` on, a tensor's values lie in runs of `unit`, and those in tables of [outer, inner],
 * which the file transposes. Zeroed, it moves nothing. */
struct reordering {
    size_t start, unit, outer, inner;
};

/* `columns` is the length of the tensor's rows in Hugging Face, and 1 for a plain vector. */
struct reordering reordering_of(const struct geometry *geometry, const struct spelling *spelling,
                                size_t columns);

/* Where the file has a value, and how many from there on stay together. */
size_t reordered(size_t *together, struct reordering reordering, size_t index);

/* Whether it maps a tensor of `count` values onto itself, and keeps a type's blocks whole. */
bool reordering_fits(struct reordering reordering, size_t count, const struct ggml_type *type);

/* The two after it are only for a form that does. */
bool form_changes_values(const struct geometry *geometry, const struct spelling *spelling);
float value_in_file(const struct geometry *geometry, const struct spelling *spelling, float value);
float value_from_file(const struct spelling *spelling, float value);

#endif
