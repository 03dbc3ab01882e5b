/* From presets, patterns and the layers' widths to a scheme for each layer. */
#ifndef PARE_QUANT_ASSIGNMENT_H
#define PARE_QUANT_ASSIGNMENT_H

#include "quant/plan.h"

/* The plan comes with its first five fields. Tells of every layer that cannot have the format asked
 * for. */
pare_status plan_layers(struct plan *plan, const pare_reporter *reporter);

/* The scheme that a layer can take in place of `scheme`; NULL if it must stay dense. */
const struct scheme *plan_fitting_scheme(const struct plan *plan, const struct scheme *scheme,
                                         size_t layer);

/* Those that must share a format with `first`: its group, or all routed experts of its layer. */
size_t fused_size(const struct plan *plan, size_t first);

#endif
