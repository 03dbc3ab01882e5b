/* The quantizer's walk: each block is observed, folded, rounded and put into the ledger, and the
 * rows then go on through it. */
#ifndef PARE_QUANT_SWEEP_H
#define PARE_QUANT_SWEEP_H

#include "model/walker.h"
#include "quant/ledger.h"
#include "quant/statistics.h"

/* It comes with the first four fields, and the rest zeroed. */
struct sweep {
    struct plan *plan;
    const struct rows *rows;     /* may have none */
    const struct fisher *fisher; /* may be NULL */
    const pare_reporter *reporter;

    struct meter meter;
    struct walk walk;
    struct walker walker;
    struct activations stream;
    struct walker source_walker; /* for tuning: a block ahead, through the source model */
    struct activations source_stream;
    size_t resumed_blocks;
};

pare_status sweep_open(struct sweep *sweep, const char *task);
void sweep_close(struct sweep *sweep);

/* Fills the ledger, from where an earlier run left it. */
pare_status sweep_quantize(struct sweep *sweep, struct ledger *ledger);

/* Chooses and applies the block's folds. `input_amax` has a place for each of its linears, and gets
 * an estimate for those whose input was seen. */
pare_status sweep_fold(struct sweep *sweep, struct workbench *bench, float *input_amax);

#endif
