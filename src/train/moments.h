/* Moving AdamW's moments to other places, where their blocks begin elsewhere. */
#ifndef PARE_TRAIN_MOMENTS_H
#define PARE_TRAIN_MOMENTS_H

#include "train/optimizer.h"
#include "train/portion.h"

struct moment_move {
    const uint8_t *from; /* host: those of a portion */
    size_t to;           /* the first byte of another's, among the optimizer's */
    struct overlap overlap;
    bool ends_both; /* so that the last block's padding may come along */
};

/* Whole blocks keep their bytes. Eight-bit moments in a block that is cut are rounded again. */
pare_status moments_move(const struct optimizer *optimizer, struct moment_move move);

#endif
