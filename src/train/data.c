#include "train/data.h"

#include "base/report.h"
#include "model/special_tokens.h"
#include "model/written_rows.h"
#include "text/training_rows.h"
#include "train/data_identity.h"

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
                                      .eos = eos,
                                      .length = options->seq_length,
                                      .train_on_prompts = options->train_on_prompts,
                                      .data = training_query(options, request->reporter),
                                      .rows = options->samples ? options->samples : SIZE_MAX,
                                      .held_out = held_out_query(options, request->reporter),
                                      .held_out_rows = held_out_rows(options),
                                      .reporter = request->reporter,
                                  });
}

static pare_status write_rows(const struct corpora *corpora, const struct data_request *request,
                              struct author *author) {
    const pare_data_options *options = &request->options;
    struct written_request training = {
        .rows = divide_up(options->teacher_tokens, options->seq_length),
        .seed = request->seed,
        .folder = request->folder,
        .reporter = request->reporter,
    };
    if (!options->data)
        training.rows +=
            options->samples || training.rows ? options->samples : request->default_rows;
    struct written_request held_out = training;
    held_out.held_out = true;
    held_out.rows = corpus_size(corpora->held_out).rows ? 0 : held_out_rows(options);
    if (request->unwritten) {
        *request->unwritten = (struct unwritten){training.rows, held_out.rows};
        report(request->reporter, PARE_NOTE,
               "data: the teacher would first write %zu row%s, which the time leaves out",
               COUNTED(training.rows + held_out.rows));
        return PARE_OK;
    }
    TRY(author_open(author, request->reporter));
    TRY(written_rows(corpora->held_out, author, &held_out));
    return written_rows(corpora->training, author, &training);
}

static pare_status gather(const struct corpora *corpora, const struct data_request *request,
                          const struct special_tokens *special) {
    const pare_data_options *options = &request->options;
    TRY(read_files(corpora, request, special->eos));
    if (options->data && !options->teacher_tokens)
        return PARE_OK;
    struct author author = {
        .teacher = request->teacher,
        .tokenizer = request->tokenizer,
        .vocabulary = size_min(tokenizer_size(request->tokenizer), request->model->vocabulary),
        .stop_ids = &special->stop_ids,
        .length = options->seq_length,
        .train_on_prompts = options->train_on_prompts,
    };
    pare_status status = write_rows(corpora, request, &author);
    author_close(&author);
    return status;
}

static void report_rows(const struct corpora *corpora, const struct data_request *request) {
    const pare_data_options *options = &request->options;
    struct corpus_size training = corpus_size(corpora->training);
    struct corpus_size held_out = corpus_size(corpora->held_out);
    report(
        request->reporter, PARE_NOTE,
        "data: %zu row%s with %zu tokens, %zu of them targets; %zu row%s with %zu targets held out",
        COUNTED(training.rows), training.tokens, training.targets, COUNTED(held_out.rows),
        held_out.targets);
    if (options->data && training.rows < options->samples && !options->teacher_tokens)
        report(request->reporter, PARE_WARNING,
               "%s is short: it gives %zu row%s, and %zu were asked for", options->data,
               COUNTED(training.rows), options->samples);
    if (!held_out.rows && !options->no_eval)
        report(request->reporter, PARE_WARNING,
               "%s has too few records to hold any out; name held-out text with --eval-data",
               options->data);
}

pare_status training_data(struct corpora *corpora, const struct data_request *request) {
    *corpora = (struct corpora){0};
    if (!request->teacher && !request->options.data)
        return fail(PARE_BAD_OPTION,
                    "there is nothing to learn from; give --data, or a --teacher to write it");
    if (!request->teacher && request->options.teacher_tokens)
        return fail(PARE_BAD_OPTION, "teacher-tokens needs a --teacher to write them");
    TRY(corpus_open(&corpora->training));
    TRY(corpus_open(&corpora->held_out));
    struct special_tokens special;
    pare_status status = special_tokens_read(&special, request->model, request->tokenizer);
    if (status == PARE_OK)
        status = gather(corpora, request, &special);
    tokens_free(&special.stop_ids);
    TRY(status);
    if (!request->unwritten || (request->options.data && !request->unwritten->held_out_rows))
        report_rows(corpora, request);
    return PARE_OK;
}
