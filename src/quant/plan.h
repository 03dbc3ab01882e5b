/* What becomes of each layer, decided before any work. */
#ifndef PARE_QUANT_PLAN_H
#define PARE_QUANT_PLAN_H

#include "comm/ranks.h"
#include "model/model.h"
#include "quant/formats.h"
#include "quant/method.h"

struct layer_fate {
    const struct scheme *scheme; /* what folds aim at, even where nothing is rounded */
    bool selected;               /* it is to be quantized */
    bool kept;                   /* and the source has its whole group in that format already */
    bool input_kept;             /* or its input's */
    bool rewritten;              /* it gets new weights, quantized or not */
    enum setback setback;        /* of a group's first, once it is rounded */
};

/* The lists follow model_layers. Zeroed, it may be closed. */
struct plan {
    struct model *model;
    const pare_quantize_options *options;
    const struct formats *formats;
    const struct method *method;
    struct comm *comm;
    /* They come with their formats, and get their scales and codes as the work goes on. */
    struct stored_linear *layers;
    struct layer_fate *fates;
    bool unties;
};

void plan_free(struct plan *plan);

/* The layer as the source has it. */
const struct stored_linear *plan_source(const struct plan *plan, size_t layer);

/* The layer's formats under a scheme that fits it, or dense for NULL. */
struct stored_linear plan_layer_as(const struct plan *plan, const struct scheme *scheme,
                                   size_t layer);

/* Changes a layer's formats. plan_settle must follow the last change. */
void plan_assign(struct plan *plan, size_t layer, const struct scheme *scheme);
void plan_settle(struct plan *plan);

/* Once the embedding has its codes, a head that is tied to it gets them too. */
void plan_tie(struct plan *plan);

/* The linears from `first` on that read one input. */
size_t group_size(const struct model *model, size_t first);

bool plan_folds(const struct plan *plan, const struct junction *junction);
/* Whether the block's norms and biases change. */
bool plan_changes_vectors(const struct plan *plan, const struct block *block);
/* Whether anything of the block depends on its inputs. */
bool plan_observes(const struct plan *plan, const struct block *block);
static inline bool plan_tunes(const struct plan *plan) {
    return plan->method->tunes && !plan->options->no_rounding;
}

bool plan_needs_data(const struct plan *plan);

#endif
