/* Which of a model's linears are quantized. */
#ifndef PARE_QUANT_SELECTION_H
#define PARE_QUANT_SELECTION_H

#include "model/model.h"
#include "pare/quantize.h"

/* Sets selected[i] for each of the model's linears. A fused group is selected whole or not at all,
 * and the head never is. */
pare_status select_linears(bool *selected, const struct model *model, const struct scheme *scheme,
                           pare_names include, pare_names exclude, const pare_reporter *reporter);

#endif
