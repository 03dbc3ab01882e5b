#include "quant/estimate.h"

#include <math.h>

#include "backend/pace.h"
#include "eval/scores.h"
#include "fit/fisher.h"
#include "model/calibration.h"
#include "model/walker.h"
#include "quant/ledger.h"

#define DISK_BYTES_PER_SECOND 5e8

/* The copies and squares of the dearest block. */
static size_t workbench_bytes(const struct plan *plan) {
    const struct method *method = plan->method;
    size_t most = 0;
    for (size_t i = 0; i < plan->model->block_count; i++) {
        const struct block *block = block_largest_part(plan->model->blocks[i]);
        size_t weights = block_weight_count(block), widest = 0, largest = 0;
        for (size_t j = 0; j < block->linear_count; j++) {
            widest = size_max(widest, block->linears[j].stored.weights.columns);
            largest = size_max(largest, linear_weight_count(&block->linears[j]));
        }
        size_t floats = weights * (method->tunes ? 6 : 1) + weights / 4;
        floats += method->search || method->feeds_back ? 3 * largest : 0;
        floats += method_needs_hessian(method) ? 3 * widest * widest : 0;
        floats += method_folds(method) ? 3 * widest * 3072 : 0;
        most = size_max(most, floats * sizeof(float));
        /* The rows go on through all experts at once, as they were rounded. */
        size_t rounded = 0;
        for (size_t j = 0; method_needs_data(method) && j < plan->model->blocks[i]->linear_count;
             j++)
            rounded +=
                weights_bytes(&plan->layers[plan->model->blocks[i]->linears[j].index].weights);
        most = size_max(most, rounded);
    }
    return most;
}

static size_t memory_need(const struct plan *plan, size_t tokens, bool weighs) {
    const pare_quantize_options *options = plan->options;
    const struct model *model = plan->model;
    size_t length = options->calibration.seq_length, need = workbench_bytes(plan);
    if (!model_can_run(model))
        return need;
    need += walk_bytes(model, tokens, size_max(options->calibration.batch_size, 1) * length);
    if (plan->method->tunes)
        need += walk_bytes(model, tokens, 4 * length);
    if (weighs)
        need = size_max(need, fisher_memory_bytes(model, length, tokens));
    if (!options->no_verify)
        need = size_max(need, walk_bytes(model, 0, length) + 2 * scoring_bytes(model));
    if ((!options->calibration.data && (tokens || !options->no_verify)) ||
        (tokens && plan->method->augments))
        need =
            size_max(need, calibration_writing_bytes(model, length, !options->calibration.no_pack));
    /* Token ids are held as documents and as rows, in arrays that grow by doubling. */
    return need + 4 * tokens * sizeof(int32_t);
}

/* The factors are measured: what a step takes, in forward passes, or in products for each weight.
 */
static double work_needed(const struct plan *plan, size_t tokens, bool weighs, bool chooses) {
    const struct method *method = plan->method;
    const pare_quantize_options *options = plan->options;
    const struct model *model = plan->model;
    double weights = (double)walk_work(model, 1), rounding = 0;
    double head = (double)linear_weight_count(model->head->linears);
    for (size_t i = 0; i < model->linear_count; i++) {
        const struct weights *shape = &plan->layers[i].weights;
        double each = 600 + (method->search ? 6000 : 0) +
                      (method->feeds_back ? 8 * (double)shape->columns : 0) +
                      (method->smoothing == SMOOTHING_SEARCHED ? 6000 : 0);
        rounding += plan->fates[i].selected ? each * (double)(shape->rows * shape->columns) : 0;
    }
    double passes = 1 + method_needs_data(method) + method_needs_hessian(method);
    double work = rounding + passes * weights * (double)tokens;
    work *= chooses ? 2.5 : 1;
    work += weighs ? (4 * weights + 3 * head) * (double)tokens : 0;
    work += method->tunes ? 9 * weights * (double)tokens : 0;
    if (!model_can_run(model))
        return work;
    size_t checked = options->no_verify ? 0 : 8 * options->calibration.seq_length;
    work += 2 * (weights + head) * (double)checked;
    size_t added = added_rows(&options->calibration, method->augments);
    size_t written = options->calibration.data
                         ? size_min(tokens, added * options->calibration.seq_length)
                         : tokens + checked;
    return work + 2 * (weights + head) * (double)written;
}

pare_status estimate_run(struct estimate *estimate, const struct plan *plan, bool chooses) {
    const pare_calibration_options *calibration = &plan->options->calibration;
    size_t rows = calibration->size + added_rows(calibration, plan->method->augments);
    size_t tokens = chooses || plan_needs_data(plan) ? rows * calibration->seq_length : 0;
    bool weighs = tokens && (chooses || plan->method->fisher);
    double per_second;
    TRY(backend_pace(plan->model->backend, &per_second));
    estimate->memory_bytes = memory_need(plan, tokens, weighs);
    uint64_t stream = spilled_bytes(tokens * plan->model->width * sizeof(float));
    estimate->spilled_bytes = size_max(
        plan->method->tunes ? 2 * stream : stream,
        weighs ? spilled_bytes(fisher_stream_bytes(plan->model, calibration->seq_length, tokens))
               : 0);
    estimate->work_bytes =
        ledger_bytes(plan) + (weighs ? fisher_file_bytes(plan->model, tokens, false) : 0);
    estimate->seconds =
        work_needed(plan, tokens, weighs, chooses) / per_second +
        (double)(estimate->work_bytes + model_bytes(plan->model)) / DISK_BYTES_PER_SECOND;
    return PARE_OK;
}
