/* pare/manifest.json says how a checkpoint was made, and from what. It holds no times, so that a
 * command repeats its bytes. docs/checkpoints.md describes it. */
#ifndef PARE_CHECKPOINT_MANIFEST_H
#define PARE_CHECKPOINT_MANIFEST_H

#include "backend/backend.h"
#include "checkpoint/checkpoint.h"

struct manifest {
    const char *command;
    const struct checkpoint *source;
    const struct backend *backend;
    json_t *details; /* the command's own keys; taken over, and NULL if memory was short */
};

pare_status manifest_write(const char *folder, const struct manifest *manifest);

/* The source that the checkpoint's manifest names; empty if it has none. */
pare_status manifest_read_source(const struct checkpoint *checkpoint, char name[static PATH_MAX]);

/* Sixteen hexadecimal digits. */
json_t *manifest_hash(const void *data, size_t bytes);

#endif
