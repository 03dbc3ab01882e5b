/* pare/manifest.json says how a checkpoint was made, and from what. It holds no times, so that a
 * command repeats its bytes. docs/checkpoints.md describes it. */
#ifndef PARE_CHECKPOINT_MANIFEST_H
#define PARE_CHECKPOINT_MANIFEST_H

#include "backend/backend.h"
#include "checkpoint/checkpoint.h"

#define MANIFEST_FOLDER "pare"
#define MANIFEST_FILE MANIFEST_FOLDER "/manifest.json"

struct manifest {
    const char *command;
    const struct checkpoint *source;
    const struct backend *backend;
    json_t *details; /* the command's own keys; taken over, and NULL if memory was short */
};

pare_status manifest_write(const char *folder, const struct manifest *manifest);

/* What a folder was made from. */
struct provenance {
    char source[PATH_MAX];   /* empty if the folder has no manifest */
    char revision[PATH_MAX]; /* empty unless the source is a hub id */
    uint64_t source_hash;
    bool is_fitted; /* it, or what it was exported or trained from, got more than plain rounding */
};

/* Of one of pare's own files, for a model that is named by its folder or by its GGUF file. */
pare_status own_path(char path[static PATH_MAX], const char *place, const char *name);

pare_status manifest_read(struct provenance *provenance, const char *folder);

/* The name that finds a checkpoint from anywhere: its absolute path, or its hub id. */
pare_status source_name(char name[static PATH_MAX], const struct checkpoint *source);

/* Of names and contents, so it does not depend on the sharding. */
uint64_t checkpoint_hash(const struct checkpoint *checkpoint);

/* Both give sixteen hexadecimal digits. */
json_t *json_hash(uint64_t hash);
json_t *manifest_hash(const void *data, size_t bytes);

#endif
