/* logit_cache.json: the job that made a logit cache, and its files of blocks. */
#ifndef PARE_TRAIN_LOGIT_MANIFEST_H
#define PARE_TRAIN_LOGIT_MANIFEST_H

#include "base/json.h"
#include "train/logit_block.h"
#include "train/logit_cache.h"

struct logit_shard {
    bool held_out;
    uint64_t bytes;
    uint64_t checksum; /* of its blocks' checksums, in order */
};

struct logit_totals {
    size_t rows, tokens, targets;
    double tails; /* their sum */
};

/* Zeroed, it may be closed. */
struct logit_manifest {
    json_t *job; /* a flat object of all that decides the contents */
    struct logit_layout layout;
    struct logit_cache_info info;
    struct logit_totals totals;
    struct logit_shard *shards;
    size_t shard_count, shard_capacity;
    json_t *document; /* as read; it holds the names in `info` */
};

/* Of `info` it takes only the names; the rest is in the job and the layout. */
pare_status logit_manifest_write(const struct logit_manifest *manifest, const char *folder);

/* On failure too, the manifest is to be closed. */
pare_status logit_manifest_read(struct logit_manifest *manifest, const char *folder);
void logit_manifest_close(struct logit_manifest *manifest);

pare_status logit_shard_path(char path[static PATH_MAX], const char *folder, size_t shard);

/* Counts a block that was just written or read. */
void logit_shard_add(struct logit_shard *shard, const struct logit_block *block);

#endif
