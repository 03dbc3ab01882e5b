#include "quant/quantize.h"

#include <omp.h>
#include <string.h>

#include "api/data.h"
#include "api/handles.h"

static pare_status check_combination(const pare_quantize_options *options) {
    bool has_budget = options->target_bits != 0 || options->target_bytes;
    if (options->algorithm && options->effort)
        return fail(PARE_BAD_OPTION, "effort picks the algorithm, so give only one of the two");
    if (options->target_bits != 0 && options->target_bytes)
        return fail(PARE_BAD_OPTION, "give only one of target-bits and target-size");
    if (!(options->target_bits >= 0 && options->target_bits <= 32))
        return fail(PARE_BAD_OPTION, "target-bits must lie between 0 and 32");
    if (options->candidates.count && !has_budget)
        return fail(PARE_BAD_OPTION, "candidates go only with target-bits or target-size");
    if (options->layer_qformats.count && has_budget)
        return fail(PARE_BAD_OPTION, "a target chooses each layer's format, and takes no "
                                     "layer-qformat");
    if (options->no_rounding && (has_budget || options->keep_latents || options->to ||
                                 options->runtime || options->kv_cache_qformat))
        return fail(PARE_BAD_OPTION, "no-rounding writes a dense model, and takes no target, "
                                     "layout, latents or kv-cache-qformat");
    if (options->to && strcmp(options->to, "dense") == 0)
        return fail(PARE_BAD_OPTION, "the layout dense holds no codes; export to it afterwards");
    return layout_check_wish((struct layout_wish){.to = options->to, .runtime = options->runtime});
}

/* A preset's own algorithm gives way to either option. */
static pare_status resolve_method(struct quantize_request *request) {
    static const char *const efforts[] = {"default", "fast", "best", NULL};
    pare_quantize_options *options = &request->options;
    const struct preset *preset = &request->formats.preset;
    size_t effort;
    TRY(check_choice(&effort, "effort", options->effort, efforts));
    if (!options->algorithm && !options->effort)
        options->algorithm = preset->algorithm;
    if (!options->algorithm)
        options->algorithm =
            method_for((enum effort)effort, !request->model || model_can_run(request->model));
    TRY(method_parse(&request->method, options->algorithm));
    if (request->method.search == SEARCH_FOUR_OVER_SIX && !request->formats.has_fp4)
        return fail(PARE_BAD_OPTION, "four_over_six is for FP4 weights, which %s does not have",
                    preset->name);
    return PARE_OK;
}

static pare_status resolve(struct quantize_request *request) {
    pare_quantize_options *options = &request->options;
    TRY(formats_resolve(&request->formats, options));
    TRY(check_combination(options));
    TRY(resolve_method(request));
    TRY(resolve_calibration(&options->calibration));
    return check_range("seed", options->seed, 0, INT64_MAX);
}

bool pare_qformat_at(size_t index, pare_qformat *qformat) {
    return preset_at(index, qformat);
}

pare_status pare_quantize_check(const pare_quantize_options *options) {
    TRY(resolve(&(struct quantize_request){.options = *options}));
    TRY(check_calibration_data(&options->calibration));
    return check_output_path(options->output, options->overwrite);
}

pare_status pare_quantize(pare_model *model, const pare_quantize_options *options,
                          pare_quantize_result *result) {
    double start = omp_get_wtime();
    struct quantize_request request = {.model = model->model,
                                       .options = *options,
                                       .reporter = &model->context->reporter,
                                       .comm = model->context->comm};
    TRY(resolve(&request));
    if (model_can_run(model->model))
        TRY(need_tokenizer(model));
    TRY(check_same_model(model->context, model));
    /* The result names it, and may outlive the options. */
    TRY(ARENA_PRINTF(&model->model->arena, request.options.algorithm, "%s",
                     request.options.algorithm));
    request.tokenizer = model->tokenizer;
    request.options.calibration.seq_length =
        seq_length_or_default(options->calibration.seq_length, model->model);
    TRY(quantize_model(&request, result));
    result->seconds = omp_get_wtime() - start;
    return PARE_OK;
}
