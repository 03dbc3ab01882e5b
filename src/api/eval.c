#include <math.h>
#include <omp.h>

#include "api/handles.h"
#include "eval/scores.h"
#include "model/special_tokens.h"
#include "model/walker.h"
#include "text/packing.h"
#include "text/shared_rows.h"

static pare_status check_reference(pare_model *model, pare_model *reference) {
    if (reference->context != model->context)
        return fail(PARE_BAD_OPTION, "a model and its reference must come from one context");
    TRY(need_tokenizer(reference));
    if (tokenizer_vocabulary_hash(model->tokenizer) ==
        tokenizer_vocabulary_hash(reference->tokenizer))
        return PARE_OK;
    return fail(PARE_BAD_INPUT,
                "the tokenizers of %s and %s give different ids, so their predictions cannot be "
                "compared; evaluate each alone",
                model->model->checkpoint.name, reference->model->checkpoint.name);
}

static struct data_query query_of(const pare_perplexity_options *options,
                                  const pare_reporter *reporter) {
    return (struct data_query){options->data, options->text_field, splits_to_score, reporter};
}

static pare_status read_windows(struct windows *windows, pare_model *model,
                                const pare_perplexity_options *options, size_t length) {
    const pare_reporter *reporter = &model->context->reporter;
    struct special_tokens special;
    pare_status status = special_tokens_read(&special, model->model, model->tokenizer);
    tokens_free(&special.stop_ids);
    TRY(status);
    struct data_query query = query_of(options, reporter);
    TRY(windows_from_file(windows, model->tokenizer, &query, length, options->samples,
                          special.eos));
    if (windows->rows.count < options->samples)
        report(reporter, PARE_WARNING, "%s is short: it holds %zu window%s, and %zu were asked for",
               options->data, COUNTED(windows->rows.count), options->samples);
    model_check_context(model->model, length, reporter);
    if (options->against)
        model_check_context(options->against->model, length, reporter);
    return PARE_OK;
}

static pare_status score_windows(pare_perplexity_result *result, const struct rows *windows,
                                 pare_model *model, pare_model *reference) {
    struct scores scores;
    double start = omp_get_wtime();
    TRY(score_rows(&scores, &(struct scoring_request){
                                model->model, reference ? reference->model : NULL, windows,
                                "scoring", &model->context->reporter, model->context->comm}));
    *result = (pare_perplexity_result){
        .perplexity = exp(scores.loss),
        .tokens = scores.predictions,
        .windows = windows->count,
        .seq_length = row_length(windows, 0),
        .seconds = omp_get_wtime() - start,
        .reference_perplexity = reference ? exp(scores.reference_loss) : 0,
        .kl = scores.divergence,
        .top1_agreement = scores.top_agreement,
    };
    if (isinf(result->perplexity + result->reference_perplexity))
        return fail(PARE_NOT_FINITE, "the perplexity is infinite: the mean loss is %g nats",
                    fmax(scores.loss, scores.reference_loss));
    return PARE_OK;
}

pare_status pare_perplexity_check(const pare_perplexity_options *options) {
    if (!options->data)
        return fail(PARE_BAD_OPTION, "no data file was named");
    TRY(check_range("seq-length", options->seq_length, 2, MAX_SEQUENCE_LENGTH));
    TRY(check_range("samples", options->samples, 1, UINT32_MAX));
    struct data_query query = query_of(options, NULL);
    return data_check(&query);
}

pare_status pare_perplexity(pare_model *model, const pare_perplexity_options *options,
                            pare_perplexity_result *result) {
    TRY(pare_perplexity_check(options));
    TRY(need_tokenizer(model));
    if (options->against)
        TRY(check_reference(model, options->against));
    TRY(check_same_model(model->context, model));
    TRY(check_same_model(model->context, options->against));
    struct comm *comm = model->context->comm;
    struct windows windows = {0};
    size_t length = seq_length_or_default(options->seq_length, model->model);
    pare_status status = ON_LEADER(comm, read_windows(&windows, model, options, length));
    if (status == PARE_OK)
        status = rows_broadcast(comm, &windows.rows);
    if (status == PARE_OK)
        status = score_windows(result, &windows.rows, model, options->against);
    windows_free(&windows);
    return status;
}
