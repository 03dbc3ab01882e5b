/* One safetensors file: the length of the header in 8 bytes, the header in JSON, then the tensors
 * back to back. */
#ifndef PARE_CHECKPOINT_SAFETENSORS_H
#define PARE_CHECKPOINT_SAFETENSORS_H

#include "base/file.h"
#include "base/memory.h"
#include "checkpoint/tensors.h"

#define SAFETENSORS_FILE "model.safetensors"
#define SAFETENSORS_INDEX "model.safetensors.index.json"
#define SAFETENSORS_METADATA "__metadata__"

enum {
    SAFETENSORS_LENGTH_BYTES = 8,
    SAFETENSORS_MAX_HEADER = 100000000, /* the format's own limit */
};

/* A zeroed file may be closed. */
struct safetensors {
    struct mapping mapping;
    struct arena arena;
    struct tensor *tensors; /* in the order of their data */
    size_t count;
};

/* Maps the file and checks all of its header. Close it even if this fails. */
pare_status safetensors_open(struct safetensors *file, const char *path);
void safetensors_close(struct safetensors *file);

/* Sets `elements` and `bytes` from dtype and shape. */
pare_status safetensors_measure(struct tensor *tensor);

#endif
