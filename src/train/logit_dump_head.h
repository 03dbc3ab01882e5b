/* From a teacher's last residual stream to the distributions that a logit cache keeps. Logits exist
 * only for the positions that predict a target, and for a chunk of those at a time. */
#ifndef PARE_TRAIN_LOGIT_DUMP_HEAD_H
#define PARE_TRAIN_LOGIT_DUMP_HEAD_H

#include "model/activations.h"
#include "model/model.h"
#include "pare/logits.h"
#include "train/logit_block.h"

/* Zeroed, it may be closed. */
struct dump_head {
    struct model *model;
    const pare_logits_options *options; /* with their defaults filled in */
    size_t chunk;                       /* also the most tokens that it fetches at a time */
    size_t filled;                      /* rows of the chunk */
    float *residuals, *logits;
    float *draws; /* host */
    struct sparse_rows sparse;
    struct arena arena;
};

pare_status dump_head_open(struct dump_head *head, struct model *model,
                           const pare_logits_options *options);
void dump_head_close(struct dump_head *head);

/* Gives distributions to a block that has only its rows. Its first token is number `first` of
 * `activations`. */
pare_status dump_head_fill(struct dump_head *head, struct logit_block *block,
                           const struct activations *activations, size_t first);

#endif
