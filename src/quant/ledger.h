/* The finished blocks of a run, in its workplace. Each entry is a folder with a safetensors file,
 * which appears whole. A killed run goes on from them, and the output is put together from them.
 * Of several ranks, the leader writes an entry and all read it. */
#ifndef PARE_QUANT_LEDGER_H
#define PARE_QUANT_LEDGER_H

#include "checkpoint/tensor_writer.h"
#include "quant/plan.h"

#define LEDGER_VERSION 1

/* Zeroed, it may be closed. */
struct ledger {
    struct plan *plan;
    const char *folder;
    struct tensor_set **entries;
    size_t count;
    struct tensor_writer *writer;
};

/* What an entry holds: some blocks. The one after the model's last stands for the head and the
 * embedding. */
struct block_range {
    size_t first, end;
};

pare_status ledger_open(struct ledger *ledger, struct plan *plan, const char *folder);
void ledger_close(struct ledger *ledger);

/* It is empty past the last entry. */
struct block_range ledger_next(const struct ledger *ledger);

/* Takes over the next entry if an earlier run has left it. */
pare_status ledger_resume(struct ledger *ledger, bool *found);

/* The next entry takes what the plan changes: rows and latents in order, from the device. */
pare_status ledger_begin(struct ledger *ledger);
pare_status ledger_put_rows(struct ledger *ledger, size_t layer, const struct weights *rows);
pare_status ledger_put_latents(struct ledger *ledger, size_t layer, const float *values,
                               size_t count);
pare_status ledger_put_vector(struct ledger *ledger, const struct vector *vector);
/* Adds the scales and setbacks of the plan's layers, and points those at the entry's codes. */
pare_status ledger_commit(struct ledger *ledger);

/* The new values of a block's vector, in F32; the codes are NULL if it has none. */
struct weights ledger_vector(const struct ledger *ledger, size_t block,
                             const struct vector *vector);

/* Writes the stored latents into a folder of their own. */
pare_status ledger_copy_latents(const struct ledger *ledger, const char *folder,
                                uint64_t shard_bytes);

/* Of all entries together. */
uint64_t ledger_bytes(const struct plan *plan);

#endif
