/* Runs the teacher over rows, and writes the shards of a logit cache. */
#ifndef PARE_TRAIN_LOGIT_DUMP_SHARDS_H
#define PARE_TRAIN_LOGIT_DUMP_SHARDS_H

#include "train/logit_dump.h"
#include "train/logit_manifest.h"

/* Keeps whatever an earlier call with the same rows has finished in `folder`. `manifest` comes
 * with its layout, and the leader's gets the shards and the totals. */
pare_status dump_shards(struct logit_manifest *manifest, const char *folder,
                        const struct corpora *corpora, const struct dump_request *request);

#endif
