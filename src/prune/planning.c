/* What can be known and refused before the work, and what a shape means for its user. */
#include <math.h>
#include <stdlib.h>

#include "prune/grams.h"
#include "prune/notation.h"
#include "prune/prune_run.h"
#include "prune/refit.h"
#include "prune/survey.h"

static pare_status check_source(const struct model *model) {
    const char *state = model_has_adapter(model) ? "an adapter"
                        : model->checkpoint.gguf ? "a GGUF file"
                        : model->checkpoint.layout != LAYOUT_DENSE || model_is_quantized(model)
                            ? "quantized"
                            : NULL;
    if (state)
        return fail(PARE_UNSUPPORTED,
                    "%s is %s; prune its dense source, or export it to dense first",
                    model_has_adapter(model) ? model->peft.folder : model->checkpoint.name, state);
    return PARE_OK;
}

pare_status prune_keep_json(const char **kept, const struct run *run, json_t *value) {
    char *text = json_dumps(value, 0);
    json_decref(value);
    if (!text)
        return fail(PARE_NO_MEMORY, "out of memory while describing the result");
    pare_status status = ARENA_PRINTF(&run->study.model->arena, *kept, "%s", text);
    free(text);
    return status;
}

/* What keeps the source from llama.cpp, such as its tokenizer, keeps the result from it too. */
static pare_status try_gguf_form(struct run *run) {
    struct rewrite trial = {0};
    pare_status status =
        rewrite_plan(&trial, &(struct rewrite_request){run->study.model, run->study.options->output,
                                                       .layout = LAYOUT_GGUF});
    rewrite_close(&trial);
    run->has_gguf_form = status == PARE_OK;
    return status == PARE_NO_MEMORY ? status : PARE_OK;
}

pare_status prune_describe_shape(struct run *run, const struct shape *shape) {
    pare_prune_result *result = run->result;
    struct outline outline;
    struct costs costs;
    json_t *config;
    TRY(shape_costs(&costs, &run->study, shape));
    result->costs = public_costs(&costs);
    TRY(shape_outline(&outline, shape, &run->study.arena));
    pare_status status = outline_config(&config, &outline);
    const json_t *type = json_field(config, "model_type");
    bool is_renamed = json_is_string(type) &&
                      !json_equal(type, json_field(shape->model->checkpoint.config, "model_type"));
    snprintf(run->new_type, sizeof run->new_type, "%s", is_renamed ? json_string_value(type) : "");
    json_decref(config);
    TRY(status);
    result->is_uneven = outline.is_uneven;
    run->loses_attention = outline_loses_attention(&outline);
    run->suits_servers = outline_suits_servers(&outline);
    struct name_list runtimes = {0};
    TRY(outline_runtimes(&runtimes, &outline, run->has_gguf_form));
    TRY(ARENA_PRINTF(&run->study.model->arena, result->runtimes, "%s", runtimes.text));
    return prune_keep_json(&result->shape, run, shape_describe(shape));
}

void prune_report_runtimes(const struct run *run) {
    if (*run->new_type && !run->result->is_uneven)
        report(run->request->reporter, PARE_NOTE,
               "this shape is written with the model_type %s, which computes the same",
               run->new_type);
    if (!run->suits_servers || (run->has_gguf_form && !strstr(run->result->runtimes, "llama.cpp")))
        report(run->request->reporter, PARE_WARNING, "a model of this shape loads only in %s%s",
               run->result->runtimes,
               run->result->is_uneven ? "; transformers needs trust_remote_code" : "");
    if (run->loses_attention)
        report(run->request->reporter, PARE_WARNING,
               "this shape keeps no attention, so transformers runs it only with use_cache=False");
}

/* Until the layers are ranked, the last ones stand in for those that go. */
static pare_status plan_given_shape(struct run *run) {
    struct shape likely;
    TRY(shape_copy(&run->shape, &run->task.whole, &run->study.arena));
    TRY(shape_parse(&run->shape, &run->unnamed_drops, &run->dimensions, run->study.options->shape));
    TRY(shape_copy(&likely, &run->shape, &run->study.arena));
    size_t layers = shape_layer_count(&likely) - run->unnamed_drops;
    for (size_t layer = likely.model->layers; shape_layer_count(&likely) > layers;)
        shape_drop_layer(&likely, --layer);
    TRY(prune_describe_shape(run, &likely));
    if (run->unnamed_drops)
        run->result->shape = NULL;
    prune_report_runtimes(run);
    return PARE_OK;
}

static void warn_of_targets(const struct search_task *task, const struct costs *least) {
    const struct study *study = task->study;
    if (costs_within(&task->source, &task->limits))
        report(study->reporter, PARE_WARNING, "the source meets the targets as it is");
    for (size_t i = 0; i < study->options->sweep.count; i++) {
        enum cost cost;
        struct costs limits = swept_limits(&cost, study->options, &task->source, i);
        if (check_feasible(least, &limits, &task->source) != PARE_OK)
            report(study->reporter, PARE_WARNING, "sweep: %s", pare_error_message());
    }
}

pare_status prune_settle_targets(struct run *run) {
    struct search_task *task = &run->task;
    struct costs least;
    TRY(shape_costs(&task->source, &run->study, &task->whole));
    run->result->source = public_costs(&task->source);
    if (run->study.options->score_only)
        return puzzle_check_widths(task);
    if (run->study.options->shape)
        return PARE_OK;
    task->limits = limits_of(run->study.options, &task->source);
    TRY(run->request->is_puzzle ? puzzle_least(&least, task) : minitron_least(&least, task));
    run->result->costs = public_costs(&least);
    TRY(check_feasible(&least, &task->limits, &task->source));
    /* Latencies are 0 until there is a folder to keep them in. */
    if (run->study.options->target_latency_ms.value == 0 || run->workplace)
        warn_of_targets(task, &least);
    return PARE_OK;
}

static size_t planned_tokens(const struct run *run) {
    const pare_calibration_options *calibration = &run->study.options->calibration;
    size_t rows = calibration->size + added_rows(calibration, run->request->augments);
    return (rows + (run->request->refit == REFIT_NONE ? 0 : garbled_rows(rows))) *
           calibration->seq_length;
}

uint64_t prune_statistics_bytes(const struct run *run) {
    const struct model *model = run->study.model;
    if (run->request->refit == REFIT_NONE)
        return 0;
    return gram_bytes(model) + fisher_file_bytes(model, planned_tokens(run), true);
}

uint64_t prune_temporary_bytes(const struct run *run) {
    const struct model *model = run->study.model;
    size_t tokens = planned_tokens(run), length = run->study.options->calibration.seq_length;
    size_t streams = run->request->refit >= REFIT_FITTED ? REFIT_STREAMS : SURVEY_STREAMS;
    size_t backward =
        run->request->refit == REFIT_NONE ? 0 : fisher_stream_bytes(model, length, tokens);
    return size_max(streams * spilled_bytes(tokens * model->width * sizeof(float)),
                    spilled_bytes(backward));
}

uint64_t prune_output_bytes(const struct run *run) {
    const struct model *model = run->study.model;
    if (run->study.options->score_only)
        return 0;
    double share = fmin(run->study.options->shape ? (double)run->result->costs.parameters
                                                  : run->task.limits.of[COST_PARAMETERS],
                        (double)model->parameters) /
                   (double)model->parameters;
    return (uint64_t)(share * (double)tensor_set_file_bytes(model->checkpoint.tensors));
}

pare_status prune_plan(struct run *run) {
    const struct prune_request *request = run->request;
    const struct model *model = request->model;
    TRY(check_source(model));
    TRY(try_gguf_form(run));
    TRY(dimensions_of(&run->dimensions, model, request->options.keep));
    TRY(shape_whole(&run->task.whole, model, &run->study.arena));
    run->task.whole.is_solved = request->refit != REFIT_NONE;
    if (request->is_puzzle)
        TRY(check_may_be_uneven(model));
    TRY(prune_settle_targets(run));
    if (request->options.shape)
        TRY(plan_given_shape(run));
    else if (request->is_puzzle && !request->options.score_only)
        report(request->reporter, PARE_NOTE,
               "Puzzle gives layers of different sizes, which vLLM and TensorRT-LLM do not load");
    model_check_context(model, request->options.calibration.seq_length, request->reporter);
    /* Fitted blocks wait on disk until the output is put together. */
    run->result->expected_disk_bytes =
        prune_statistics_bytes(run) + prune_temporary_bytes(run) +
        (size_max(request->refit, 1) + (request->exam != NULL)) * prune_output_bytes(run);
    return PARE_OK;
}
