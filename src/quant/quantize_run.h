/* What the files of a run of quantization share. */
#ifndef PARE_QUANT_QUANTIZE_RUN_H
#define PARE_QUANT_QUANTIZE_RUN_H

#include "eval/scores.h"
#include "model/calibration.h"
#include "model/rewrite.h"
#include "quant/budget.h"
#include "quant/quantize.h"
#include "store/workplace.h"

struct run {
    const struct quantize_request *request;
    pare_quantize_result *result;
    struct plan plan;
    struct budget budget;
    enum layout layout;
    struct rewrite rewrite;
    uint64_t disk_bytes;         /* of the output and the progress */
    struct workplace *workplace; /* only the leader has it, and the rewrite */
    char folder[PATH_MAX];
    bool owns_progress; /* until then, what the workplace holds may be another job's */
    struct row_set rows;
    struct fisher fisher;
    struct ledger ledger;
    struct model *written;
    struct scores scores; /* of what was written */
    json_t *block_errors; /* likewise, on the leader */
};

static inline bool has_budget(const pare_quantize_options *options) {
    return options->target_bits > 0 || options->target_bytes;
}

/* Plain rounding keeps the scales that other tools find. */
static inline enum precision calibration_precision(const struct quantize_request *request) {
    const struct backend *backend = request->model->backend;
    return method_needs_data(&request->method) ? backend->rough_precision : backend->precision;
}

/* Once the result has its estimates. */
void quantize_announce(const struct run *run);

/* Fails unless all ranks were given the same options. */
pare_status quantize_check_ranks(const struct run *run);

/* Once there are rows: takes the workplace for this job. */
pare_status quantize_bind(struct run *run);

/* For the manifest. NULL if memory is short. */
json_t *quantize_describe(const struct run *run);

#endif
