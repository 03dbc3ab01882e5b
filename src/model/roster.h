/* Which of a stream's tokens go to each part of a block, for work that takes one part at a time. */
#ifndef PARE_MODEL_ROSTER_H
#define PARE_MODEL_ROSTER_H

#include "model/walker.h"

/* In host memory. */
struct roster {
    const struct block *block;
    const struct activations *stream; /* at the block's input */
    size_t tokens;
    uint32_t *choices; /* [tokens, picks] */
    float *weights;    /* the same */

    /* Of the part that was listed last: its tokens, rising, and its weight for each. */
    size_t count;
    uint32_t *places;
    float *shares;
};

/* Routes the walker's stream. The block must be loaded. */
pare_status roster_open(struct roster *roster, struct arena *arena, const struct walker *walker,
                        const struct block *block);

/* Lists a part's tokens and, with no weight, the others among the first `stand_ins`. */
void roster_list(struct roster *roster, size_t part, size_t stand_ins);

#endif
