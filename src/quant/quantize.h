/* The whole of `pare quantize`: plan, calibrate, round, verify, publish. */
#ifndef PARE_QUANT_QUANTIZE_H
#define PARE_QUANT_QUANTIZE_H

#include "quant/plan.h"
#include "text/tokenizer.h"

struct quantize_request {
    struct model *model;
    struct tokenizer *tokenizer;   /* NULL if the model cannot be run */
    pare_quantize_options options; /* checked, and with every default filled in */
    struct formats formats;
    struct method method;
    const pare_reporter *reporter;
    struct comm *comm;
};

pare_status quantize_model(const struct quantize_request *request, pare_quantize_result *result);

#endif
