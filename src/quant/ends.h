/* The head and the embedding. They are too large to copy whole, and so go a run of rows at a time.
 */
#ifndef PARE_QUANT_ENDS_H
#define PARE_QUANT_ENDS_H

#include "model/activations.h"
#include "quant/fitter.h"
#include "quant/ledger.h"

/* The tokens that are fetched from the stream at a time: whole chunks of the statistics. */
#define END_CHUNK ((size_t)512)

/* Into the ledger's open entry. If the plan observes the head, `stream` is the last block's output.
 */
pare_status quantize_ends(struct ledger *ledger, const struct activations *stream,
                          const struct rows *rows);

#endif
