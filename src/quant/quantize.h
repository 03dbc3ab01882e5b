/* The whole of `pare quantize`: select, calibrate, round, verify, publish. */
#ifndef PARE_QUANT_QUANTIZE_H
#define PARE_QUANT_QUANTIZE_H

#include "model/model.h"
#include "pare/quantize.h"
#include "text/tokenizer.h"

struct quantize_request {
    struct model *model;
    struct tokenizer *tokenizer;
    pare_quantize_options options; /* checked, and with every default filled in */
    const struct scheme *scheme;
    const pare_reporter *reporter;
};

pare_status quantize_model(const struct quantize_request *request, pare_quantize_result *result);

#endif
