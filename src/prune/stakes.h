/* A correction to what losing a channel is foreseen to cost.
 *
 * The two factors of the Fisher information take a channel's size and its errors' cost to vary
 * independently. But a channel that promotes some tokens is large just where they are likely, which
 * is where its errors cost most. */
#ifndef PARE_PRUNE_STAKES_H
#define PARE_PRUNE_STAKES_H

#include "fit/fisher.h"

/* In host memory: a factor around 1 for each input of the group that `first` begins. `gram` is of
 * those inputs, under fisher_token_weights. */
pare_status channel_stakes(float **stakes, const struct fisher *fisher, const struct linear *first,
                           const float *gram, struct room *room);

#endif
