/* The tensors that one rank saves: its slice of each parameter and then, if there is an optimizer,
 * their moments and any record of delayed scaling. The only shard of a state holds everything. */
#ifndef PARE_TRAIN_SHARD_H
#define PARE_TRAIN_SHARD_H

#include "train/optimizer.h"

struct shard {
    const struct parameters *parameters;
    const struct optimizer *optimizer;
    size_t index, count; /* of the ranks that wrote them, which need not be today's */
};

pare_status shard_write(uint64_t *checksum, const char *folder, const struct shard *shard);

/* Whether it holds any of this rank's values. */
bool shard_is_needed(const struct shard *shard);

/* Takes those, and their moments. `checksum` is in hexadecimal. */
pare_status shard_read(const struct shard *shard, const char *folder, const char *checksum);

#endif
