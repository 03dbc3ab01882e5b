#include "prune/prune.h"

#include <math.h>
#include <omp.h>
#include <string.h>

#include "api/data.h"
#include "api/handles.h"
#include "model/walker.h"
#include "prune/costs.h"
#include "prune/notation.h"

#define MOST_FINALISTS 1024
#define MOST_INFERENCE_BATCH ((size_t)1 << 16)

static pare_status check_limit(const char *option, pare_limit limit, bool is_required) {
    if (!isfinite(limit.value) || limit.value < 0 || (is_required && limit.value == 0))
        return fail(PARE_BAD_OPTION, "%s must be above 0", option);
    if (limit.is_share && limit.value > 1)
        return fail(PARE_BAD_OPTION, "%s is %g%%, but pruning cannot add to a model", option,
                    100 * limit.value);
    return PARE_OK;
}

static pare_status check_limits(const char *option, pare_limits limits) {
    TRY(check_range(option, limits.count, 1, 256));
    for (size_t i = 0; i < limits.count; i++)
        TRY(check_limit(option, limits.items[i], true));
    return PARE_OK;
}

static pare_status resolve_share(const char *option, pare_number *share, double usual) {
    if (!share->given)
        share->value = usual;
    if (!(share->value >= 0 && share->value < 1))
        return fail(PARE_BAD_OPTION, "%s is %g, but must be a share from 0 to below 1", option,
                    share->value);
    return PARE_OK;
}

struct given {
    const char *option;
    bool is_given;
};

static pare_status refuse_any(const struct given *options, size_t count, const char *reason) {
    for (size_t i = 0; i < count; i++)
        if (options[i].is_given)
            return fail(PARE_BAD_OPTION, "%s %s", options[i].option, reason);
    return PARE_OK;
}

static pare_status check_combination(const pare_prune_options *o, bool is_puzzle, size_t targets) {
    const struct given of_puzzle[] = {{"target-latency-ms", o->target_latency_ms.value > 0},
                                      {"widths", o->widths.count},
                                      {"sweep", o->sweep.count},
                                      {"solutions", o->solutions},
                                      {"distill-blocks", o->distill_blocks},
                                      {"score-only", o->score_only}};
    const struct given of_search[] = {{"a target", targets},
                                      {"the method puzzle", is_puzzle},
                                      {"max-width-pruning", o->max_width_pruning.given},
                                      {"max-depth-pruning", o->max_depth_pruning.given},
                                      {"divisor", o->divisor},
                                      {"keep", o->keep.count},
                                      {"top-k", o->top_k},
                                      {"score-task", o->score_task}};
    const struct given of_refit[] = {{"effort", o->effort}, {"distill-blocks", o->distill_blocks}};
    const struct given of_task[] = {{"score-data", o->score_data},
                                    {"score-fraction", o->score_fraction.given}};
    if (!is_puzzle)
        TRY(refuse_any(of_puzzle, COUNT_OF(of_puzzle), "needs the method puzzle"));
    if (o->shape)
        TRY(refuse_any(of_search, COUNT_OF(of_search),
                       "is for a search; leave it out, or the shape"));
    if (o->no_refit)
        TRY(refuse_any(of_refit, COUNT_OF(of_refit),
                       "changes the weights, and cannot go with no-refit"));
    if (!o->score_task)
        TRY(refuse_any(of_task, COUNT_OF(of_task), "needs score-task"));
    if (!o->shape && !targets && !is_puzzle)
        return fail(PARE_BAD_OPTION, "give a shape, or a target such as --target-params 75%%");
    if (o->score_only && !o->cache)
        return fail(PARE_BAD_OPTION, "score-only needs a cache to keep the scores in");
    if (o->sweep.count && targets > 1)
        return fail(PARE_BAD_OPTION, "sweep varies one target, but %zu are given", targets);
    if (o->score_task && !o->score_data)
        return fail(PARE_BAD_OPTION, "score-task needs its questions, in score-data");
    return PARE_OK;
}

static pare_status resolve_targets(struct prune_request *request) {
    pare_prune_options *options = &request->options;
    size_t targets = 0;
    options->target_params = count_or_share(options->target_params);
    options->target_active_params = count_or_share(options->target_active_params);
    for (enum cost cost = 0; cost < COST_KINDS; cost++) {
        TRY(check_limit(cost_flag(cost), target_of(options, cost), false));
        targets += target_of(options, cost).value > 0;
    }
    TRY(check_combination(options, request->is_puzzle, targets));
    if (request->is_puzzle && !targets)
        options->target_params = (pare_limit){0.75, true};
    /* Times that are taken beside other workers would mislead the search. */
    if (options->score_only)
        options->target_latency_ms.value = 0;
    TRY(check_limits("widths", options->widths));
    return check_limits("sweep", options->sweep);
}

static pare_status resolve_sizes(pare_prune_options *options) {
    TRY(resolve_calibration(&options->calibration));
    TRY(resolve_share("max-width-pruning", &options->max_width_pruning, 0.75));
    TRY(resolve_share("max-depth-pruning", &options->max_depth_pruning, 0.5));
    TRY(check_range("inference-batch-size", options->inference_batch_size, 1,
                    MOST_INFERENCE_BATCH));
    TRY(check_range("inference-seq-length", options->inference_seq_length, 1, MAX_SEQUENCE_LENGTH));
    TRY(check_range("divisor", options->divisor, 1, MAX_SEQUENCE_LENGTH));
    TRY(check_range("score-size", options->score_size, 1, MOST_INFERENCE_BATCH));
    TRY(check_range("top-k", options->top_k, 1, MOST_FINALISTS));
    TRY(check_range("solutions", options->solutions, 1, MOST_FINALISTS));
    TRY(check_range("seed", options->seed, 0, INT64_MAX));
    options->inference_batch_size = size_max(options->inference_batch_size, 1);
    options->score_size = options->score_size ? options->score_size : 4;
    options->solutions = options->solutions ? options->solutions : 3;
    options->top_k = options->top_k ? options->top_k : size_max(8, options->solutions);
    return PARE_OK;
}

static pare_status resolve(struct prune_request *request) {
    static const char *const methods[] = {"minitron", "puzzle", NULL};
    static const char *const efforts[] = {"default", "fast", "best", NULL};
    static const enum refit refits[] = {REFIT_FITTED, REFIT_SOLVED, REFIT_TUNED};
    pare_prune_options *options = &request->options;
    size_t method, effort;
    TRY(check_choice(&method, "method", options->method, methods));
    TRY(check_choice(&effort, "effort", options->effort, efforts));
    request->is_puzzle = method == 1;
    request->refit = options->no_refit         ? REFIT_NONE
                     : options->distill_blocks ? REFIT_TUNED
                                               : refits[effort];
    request->augments = refits[effort] == REFIT_TUNED;
    TRY(resolve_targets(request));
    if (options->shape)
        TRY(shape_check_text(options->shape));
    return resolve_sizes(options);
}

static pare_task_options task_of(const pare_prune_options *options) {
    return (pare_task_options){options->score_task, options->score_data,
                               .fraction = options->score_fraction};
}

pare_status pare_prune_check(const pare_prune_options *options) {
    pare_task_options task = task_of(options);
    TRY(resolve(&(struct prune_request){.options = *options}));
    TRY(check_calibration_data(&options->calibration));
    if (options->score_task && strcmp(options->score_task, "ppl") == 0)
        return fail(PARE_BAD_OPTION,
                    "score-task takes a task of questions; without it, KL decides");
    if (options->score_task)
        TRY(error_within(pare_task_check(&task), "score-task"));
    if (options->score_only && !options->output)
        return PARE_OK;
    return check_output_path(options->output, options->overwrite);
}

pare_status pare_prune(pare_model *model, const pare_prune_options *options,
                       pare_prune_result *result) {
    double start = omp_get_wtime();
    struct prune_request request = {.model = model->model,
                                    .options = *options,
                                    .reporter = &model->context->reporter,
                                    .comm = model->context->comm};
    pare_prune_options *own = &request.options;
    TRY(resolve(&request));
    TRY(need_tokenizer(model));
    TRY(check_same_model(model->context, model));
    request.tokenizer = model->tokenizer;
    own->calibration.seq_length = seq_length_or_default(own->calibration.seq_length, model->model);
    if (!own->inference_seq_length)
        own->inference_seq_length = own->calibration.seq_length;
    if (own->target_latency_ms.value > 0 &&
        own->inference_batch_size * own->inference_seq_length > UINT32_MAX)
        return fail(PARE_BAD_OPTION, "%zu sequences of %zu tokens are too many to time",
                    own->inference_batch_size, own->inference_seq_length);
    struct exam exam = {0};
    pare_task_options task = task_of(options);
    pare_status status = PARE_OK;
    if (options->score_task && !options->score_only) {
        request.exam = &exam;
        status = open_exam(&exam, model, &task);
    }
    if (status == PARE_OK)
        status = prune_model(&request, result);
    exam_close(&exam);
    result->seconds = omp_get_wtime() - start;
    return status;
}
