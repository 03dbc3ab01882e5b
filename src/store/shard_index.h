/* model.safetensors.index.json, which says in which file each tensor of a model lies. */
#ifndef PARE_STORE_SHARD_INDEX_H
#define PARE_STORE_SHARD_INDEX_H

#include "base/json.h"

/* Zeroed, it may be closed. */
struct shard_index {
    json_t *weight_map; /* from each tensor's name to that of a file inside the folder */
    json_t *shards;     /* those files, as the keys of an object, in order of first mention */
};

/* On failure too, the index is to be closed. */
pare_status shard_index_read(struct shard_index *index, const char *path);
void shard_index_close(struct shard_index *index);

#endif
