/* Writes model.safetensors, or shards and their index. All tensors are declared first, so their
 * bytes can then arrive in pieces, tensors interleaved, and are never held in memory. */
#ifndef PARE_CHECKPOINT_TENSOR_WRITER_H
#define PARE_CHECKPOINT_TENSOR_WRITER_H

#include "checkpoint/tensors.h"

struct tensor_writer;

/* A shard holds at most `shard_bytes` of data, unless one tensor is larger. */
pare_status tensor_writer_open(struct tensor_writer **writer, uint64_t shard_bytes);

/* Copies name, dtype, rank and shape from `layout`. Shards fill in the order of declaration. */
pare_status tensor_writer_declare(struct tensor_writer *writer, const struct tensor *layout);

/* The data bytes declared so far. */
uint64_t tensor_writer_bytes(const struct tensor_writer *writer);

/* Ends the declarations and creates the files. */
pare_status tensor_writer_start(struct tensor_writer *writer, const char *folder);

/* Adds the next bytes of a declared tensor. */
pare_status tensor_writer_append(struct tensor_writer *writer, const char *name, const void *data,
                                 size_t bytes);

/* Fails if a tensor is incomplete; otherwise syncs the files. */
pare_status tensor_writer_finish(struct tensor_writer *writer);

/* Accepts NULL. */
void tensor_writer_close(struct tensor_writer *writer);

#endif
