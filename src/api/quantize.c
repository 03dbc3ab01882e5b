#include "quant/quantize.h"

#include <omp.h>

#include "api/handles.h"
#include "model/walker.h"

#define DEFAULT_CALIBRATION_ROWS 64
#define MAX_CALIBRATION_ROWS ((size_t)1 << 20)

static pare_status resolve(struct quantize_request *request) {
    static const char *const algorithms[] = {"max", NULL};
    static const char *const efforts[] = {"default", "fast", "best", NULL};
    pare_quantize_options *options = &request->options;
    pare_calibration_options *calibration = &options->calibration;
    size_t algorithm, effort;
    TRY(scheme_find(&request->scheme, options->qformat ? options->qformat : "nvfp4"));
    TRY(check_choice(&algorithm, "algorithm", options->algorithm, algorithms));
    TRY(check_choice(&effort, "effort", options->effort, efforts));
    if (options->algorithm && options->effort)
        return fail(PARE_BAD_OPTION, "effort picks the algorithm, so give only one of the two");
    options->algorithm = algorithms[algorithm];
    TRY(check_range("calib-size", calibration->size, 1, MAX_CALIBRATION_ROWS));
    TRY(check_range("calib-batch-size", calibration->batch_size, 1, MAX_CALIBRATION_ROWS));
    TRY(check_range("seq-length", calibration->seq_length, 2, MAX_SEQUENCE_LENGTH));
    TRY(check_range("seed", options->seed, 0, INT64_MAX));
    if (!calibration->size)
        calibration->size = DEFAULT_CALIBRATION_ROWS;
    return PARE_OK;
}

pare_status pare_quantize_check(const pare_quantize_options *options) {
    TRY(resolve(&(struct quantize_request){.options = *options}));
    if (options->calibration.data)
        TRY(check_data_path(options->calibration.data));
    return check_output_path(options->output, options->overwrite);
}

pare_status pare_quantize(pare_model *model, const pare_quantize_options *options,
                          pare_quantize_result *result) {
    double start = omp_get_wtime();
    struct quantize_request request = {
        .model = model->model, .options = *options, .reporter = &model->context->reporter};
    TRY(resolve(&request));
    TRY(need_tokenizer(model));
    request.tokenizer = model->tokenizer;
    request.options.calibration.seq_length =
        seq_length_or_default(options->calibration.seq_length, model->model);
    TRY(quantize_model(&request, result));
    result->seconds = omp_get_wtime() - start;
    return PARE_OK;
}
