#include "train/data.h"

#include "base/report.h"
#include "model/special_tokens.h"
#include "text/training_rows.h"

#define DEFAULT_HELD_OUT_ROWS ((size_t)8)

static size_t held_out_rows(const pare_data_options *options) {
    if (options->no_eval)
        return 0;
    return options->eval_samples ? options->eval_samples : DEFAULT_HELD_OUT_ROWS;
}

static pare_status read_files(const struct corpora *corpora, const struct data_request *request,
                              int32_t eos) {
    const pare_data_options *options = &request->options;
    return training_rows(corpora, &(struct training_plan){
                                      .tokenizer = request->tokenizer,
                                      .folder = request->model->checkpoint.location.folder,
                                      .eos = eos,
                                      .length = options->seq_length,
                                      .train_on_prompts = options->train_on_prompts,
                                      .path = options->data,
                                      .rows = options->samples ? options->samples : SIZE_MAX,
                                      .held_out_path = options->no_eval ? NULL : options->eval_data,
                                      .held_out_rows = held_out_rows(options),
                                      .reporter = request->reporter,
                                  });
}

static void report_rows(const struct corpora *corpora, const struct data_request *request) {
    const pare_data_options *options = &request->options;
    struct corpus_size training = corpus_size(corpora->training);
    struct corpus_size held_out = corpus_size(corpora->held_out);
    report(
        request->reporter, PARE_NOTE,
        "data: %zu rows with %zu tokens, %zu of them targets; %zu rows with %zu targets held out",
        training.rows, training.tokens, training.targets, held_out.rows, held_out.targets);
    if (!held_out.rows && !options->no_eval)
        report(request->reporter, PARE_WARNING,
               "%s has too few records to hold any out; name held-out text with --eval-data",
               options->data);
}

pare_status training_data(struct corpora *corpora, const struct data_request *request) {
    *corpora = (struct corpora){0};
    if (!request->options.data)
        return fail(PARE_BAD_OPTION, "no data file was named");
    TRY(corpus_open(&corpora->training));
    TRY(corpus_open(&corpora->held_out));
    struct special_tokens special;
    pare_status status = special_tokens_read(&special, request->model, request->tokenizer);
    if (status == PARE_OK)
        status = read_files(corpora, request, special.eos);
    tokens_free(&special.stop_ids);
    TRY(status);
    report_rows(corpora, request);
    return PARE_OK;
}
