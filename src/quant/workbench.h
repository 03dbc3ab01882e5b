/* A block while it is worked on: F32 copies of the weights that change, on the device. The block
 * can be run as the copies have it, or as their codes have it. */
#ifndef PARE_QUANT_WORKBENCH_H
#define PARE_QUANT_WORKBENCH_H

#include "fit/fisher.h"
#include "quant/fitter.h"
#include "quant/plan.h"

/* One of the block's linears. Its `values` are NULL unless it is rewritten. */
struct piece {
    struct linear *linear;
    struct stored_linear *target;
    const struct layer_fate *fate;
    struct layer_values work;
    struct rounding source_input, source_cache;
    /* In host memory; of a group's first, and only with the Fisher information. */
    float *token_weights, *input_costs;
};

/* Zeroed, it may be closed. */
struct workbench {
    const struct plan *plan;
    struct block *block;
    struct room room;
    struct piece *pieces;
};

/* `fisher` may be NULL. The block's vectors are loaded, and its matrices are not. */
pare_status workbench_open(struct workbench *bench, const struct plan *plan, struct block *block,
                           const struct fisher *fisher);

/* The same without copies, for a block that is finished. */
pare_status workbench_open_finished(struct workbench *bench, const struct plan *plan,
                                    struct block *block);

/* Unloads the block, and leaves it as the source has it. */
void workbench_close(struct workbench *bench);

static inline struct piece *piece_of(const struct workbench *bench, const struct linear *linear) {
    return &bench->pieces[linear - bench->block->linears];
}

static inline size_t piece_columns(const struct piece *piece) {
    return piece->target->weights.columns;
}

/* Whether its codes are chosen here. */
static inline bool piece_is_rounded(const struct piece *piece) {
    return piece->fate->selected && !piece->fate->kept;
}

/* Its codes and grids, on the device. */
struct weights piece_codes(const struct piece *piece);

/* Its F32 values, on the device. */
struct weights piece_values(const struct piece *piece);

/* Each makes the block ready to run. The third rounds all inputs, and the weights of the first
 * `count` linears. */
pare_status workbench_show_values(const struct workbench *bench);
pare_status workbench_show_codes(const struct workbench *bench);
pare_status workbench_show_partly(const struct workbench *bench, size_t count);

/* Rounds the vectors to the types that the files hold them in. */
pare_status workbench_round_vectors(const struct workbench *bench);

#endif
