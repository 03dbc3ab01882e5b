/* Runs sequences a few tokens at a time, remembering their keys, values and states. Each sequence
 * lives in a lane. Blocks stay loaded as far as memory allows; the others are loaded at every step.
 * A model that was loaded before is left so. */
#ifndef PARE_MODEL_DECODER_H
#define PARE_MODEL_DECODER_H

#include "model/model.h"

#define DECODER_STEP_TOKENS ((size_t)512)

/* The next tokens of one lane. At position 0, the lane starts a new sequence. */
struct feed {
    size_t lane, position;
    const int32_t *ids;
    size_t count;
};

struct decoder;

/* For up to DECODER_STEP_TOKENS lanes of `length` tokens. `is_invariant` is as in a pass. On
 * failure too, it is to be closed. */
pare_status decoder_open(struct decoder **opened, struct model *model, size_t lanes, size_t length,
                         bool is_invariant);
void decoder_close(struct decoder *decoder); /* accepts NULL */

/* What one lane's cache takes. */
size_t decoder_lane_bytes(const struct model *model, size_t length);

/* Feeds different lanes, DECODER_STEP_TOKENS tokens at most in all. *logits gets a row for the last
 * token of each feed, on the device, until the next step. */
pare_status decoder_step(struct decoder *decoder, const struct feed *feeds, size_t count,
                         float **logits);

/* Gives a lane the memory of another, which has been fed `count` tokens. */
pare_status decoder_fork(const struct decoder *decoder, size_t to, size_t from, size_t count);

#endif
