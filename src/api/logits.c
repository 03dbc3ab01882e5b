#include <omp.h>

#include "api/data.h"
#include "api/handles.h"
#include "train/logit_dump.h"

#define DEFAULT_TOP_K 16
#define MAX_DRAWS 65536
#define LEAST_TEMPERATURE 0.01
#define MOST_TEMPERATURE 100.0

static pare_status resolve_likeliest(pare_logits_options *options) {
    if (!options->top_k)
        options->top_k = DEFAULT_TOP_K;
    if (!options->top_p.given)
        return options->min_k ? fail(PARE_BAD_OPTION, "min-k limits top-p, so it needs one")
                              : PARE_OK;
    if (!(options->top_p.value > 0 && options->top_p.value <= 1))
        return fail(PARE_BAD_OPTION, "top-p is %g, but must be above 0 and at most 1",
                    options->top_p.value);
    if (options->min_k > options->top_k)
        return fail(PARE_BAD_OPTION, "min-k is %zu, but top-k keeps only %zu; raise top-k",
                    options->min_k, options->top_k);
    options->min_k = size_max(options->min_k, 1);
    return PARE_OK;
}

static pare_status resolve(pare_logits_options *options) {
    TRY(check_range("seed", options->seed, 0, INT64_MAX));
    TRY(check_range("draws", options->draws, 1, MAX_DRAWS));
    if (!options->temperature.given)
        options->temperature.value = 1;
    double temperature = options->temperature.value;
    if (!(temperature >= LEAST_TEMPERATURE && temperature <= MOST_TEMPERATURE))
        return fail(PARE_BAD_OPTION, "temperature is %g, but must be from %g to %g", temperature,
                    LEAST_TEMPERATURE, MOST_TEMPERATURE);
    if (options->draws && (options->top_k || options->top_p.given || options->min_k))
        return fail(PARE_BAD_OPTION,
                    "draws samples from all tokens, so it cannot go with top-k, top-p or min-k");
    if (!options->draws)
        TRY(resolve_likeliest(options));
    TRY(check_data_options(&options->data));
    return check_output_path(options->output,
                             options->overwrite || dump_may_be_finished(options->output));
}

pare_status pare_logits_check(const pare_logits_options *options) {
    pare_logits_options copy = *options;
    return resolve(&copy);
}

pare_status pare_logits(pare_model *teacher, const pare_logits_options *options,
                        pare_logits_result *result) {
    double start = omp_get_wtime();
    struct model *model = teacher->model;
    struct dump_request request = {.teacher = model,
                                   .options = *options,
                                   .reporter = &teacher->context->reporter,
                                   .comm = teacher->context->comm};
    TRY(resolve(&request.options));
    TRY(need_tokenizer(teacher));
    TRY(check_same_model(teacher->context, teacher));
    request.tokenizer = teacher->tokenizer;
    request.options.top_k = size_min(request.options.top_k, model->vocabulary);
    request.options.min_k = size_min(request.options.min_k, model->vocabulary);
    request.options.data.seq_length = seq_length_or_default(options->data.seq_length, model);
    TRY(dump_logits(&request, result));
    result->seconds = omp_get_wtime() - start;
    return PARE_OK;
}
