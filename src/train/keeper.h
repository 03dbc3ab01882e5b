/* For a model whose blocks are loaded only while they run, or whose gradients go to other ranks.
 * The learner tells it of every block in turn. */
#ifndef PARE_TRAIN_KEEPER_H
#define PARE_TRAIN_KEEPER_H

#include "model/model.h"

struct keeper {
    pare_status (*open)(struct keeper *, const struct model *, size_t block);
    void (*close)(struct keeper *, const struct model *, size_t block);
    /* The block has a pass's gradients, and if that `is_final`, those of the step. The head and the
     * embedding come last, as the block past the end. NULL for a model that does not learn. */
    pare_status (*pass_on)(struct keeper *, size_t block, bool is_final);
};

/* Loads each block from the files, for a model of which only the head stays loaded. */
struct keeper *file_keeper(void);

/* What such a model takes. */
size_t kept_model_bytes(const struct model *model);

#endif
