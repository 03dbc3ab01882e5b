/* The tensors of a model folder: one safetensors file, or the shards that its index lists. Files
 * are mapped, and checked whole before any tensor is handed out. */
#ifndef PARE_CHECKPOINT_TENSORS_H
#define PARE_CHECKPOINT_TENSORS_H

#include "base/error.h"
#include "numeric/dtype.h"

enum {
    TENSOR_MAX_RANK = 8
};

struct tensor {
    const char *name;
    enum dtype dtype;
    size_t rank;
    size_t shape[TENSOR_MAX_RANK];
    size_t elements, bytes;
    const uint8_t *data; /* not aligned */
    const char *file;    /* its path, for messages */
};

struct tensor_set;

pare_status tensor_set_open(struct tensor_set **set, const char *folder);

/* Of tensors whose names and data belong to the caller, and lie in files of `file_bytes`. On
 * failure too, the set is to be closed. */
pare_status tensor_set_from(struct tensor_set **set, const struct tensor *tensors, size_t count,
                            uint64_t file_bytes);

/* Gives the set other tensors, as views of the same files. Their names must outlive it. */
pare_status tensor_set_replace(struct tensor_set *set, const struct tensor *tensors, size_t count);

/* Of any kind, whole or not. */
bool folder_has_weights(const char *folder);

void tensor_set_close(struct tensor_set *set); /* accepts NULL */

/* One array, sorted by name. */
const struct tensor *tensor_set_all(const struct tensor_set *set, size_t *count);

/* Points into that array; NULL if there is no such tensor. */
const struct tensor *tensor_set_find(const struct tensor_set *set, const char *name);

/* The size of the files together. */
uint64_t tensor_set_file_bytes(const struct tensor_set *set);

#endif
