/* The tensors that one rank saves: its portion of each parameter and then, if there is an
 * optimizer, their moments and any record of delayed scaling. */
#ifndef PARE_TRAIN_SHARD_H
#define PARE_TRAIN_SHARD_H

#include "train/optimizer.h"

struct shard {
    const struct parameters *parameters;
    const struct optimizer *optimizer;
    bool is_only; /* it holds everything. Otherwise it ends with a table of its portions */
};

/* Whether the leader's shard holds everything, and whether this rank has any values to save. */
bool shard_is_only(const struct parameters *parameters);
bool shard_has_news(const struct parameters *parameters);

pare_status shard_write(uint64_t *checksum, const char *folder, const struct shard *shard);

/* Takes what this rank owns from a shard of any layout, and adds the number of those values to
 * *taken. `checksum` is in hexadecimal. */
pare_status shard_read(size_t *taken, const struct shard *shard, const char *folder,
                       const char *checksum);

#endif
