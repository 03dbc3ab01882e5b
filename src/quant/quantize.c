#include "quant/quantize.h"

#include <string.h>

#include "checkpoint/manifest.h"
#include "eval/scores.h"
#include "model/calibration.h"
#include "model/rewrite.h"
#include "model/walker.h"
#include "quant/max.h"
#include "quant/selection.h"

/* Four times what plain NVFP4 does to the smallest, most fragile models. */
#define COLLAPSE_DIVERGENCE 1.5

struct run {
    const struct quantize_request *request;
    pare_quantize_result *result;
    bool *selected;
    struct max_job job;
    struct rewrite rewrite;
    struct row_set rows;
    struct model *written;
};

/* The peak of the steps that are to come, roughly. */
static size_t memory_need(const struct run *run, bool calibrates) {
    const pare_quantize_options *options = &run->request->options;
    const struct model *model = run->request->model;
    size_t length = options->calibration.seq_length;
    size_t need = walk_bytes(model, calibrates ? options->calibration.size * length : 0,
                             size_max(options->calibration.batch_size, 1) * length);
    if (!options->no_verify)
        need = size_max(need, walk_bytes(model, 0, length) + 2 * scoring_bytes(model));
    if (!options->calibration.data && (calibrates || !options->no_verify))
        need =
            size_max(need, calibration_writing_bytes(model, length, !options->calibration.no_pack));
    /* Token ids are held as documents and as rows, in arrays that grow by doubling. */
    return need + 4 * options->calibration.size * length * sizeof(int32_t);
}

static pare_status prepare(struct run *run) {
    const struct quantize_request *request = run->request;
    const pare_quantize_options *options = &request->options;
    struct model *model = request->model;
    TRY(ALLOC(run->selected, model->linear_count));
    run->job = (struct max_job){model, request->scheme, run->selected, NULL};
    TRY(ALLOC(run->job.input_amax, model->linear_count));
    TRY(select_linears(run->selected, model, request->scheme, options->include, options->exclude,
                       request->reporter));
    TRY(rewrite_open(&run->rewrite, &(struct rewrite_request){
                                        .model = model,
                                        .path = options->output,
                                        .overwrite = options->overwrite,
                                        .inputs = &options->calibration.data,
                                        .input_count = 1,
                                        .scheme = request->scheme,
                                        .quantized = run->selected,
                                        .shard_bytes = options->max_shard_bytes,
                                    }));
    for (size_t i = 0; i < model->linear_count; i++)
        run->result->quantized_layers += run->selected[i];
    bool calibrates = max_needs_calibration(&run->job);
    report(request->reporter, PARE_NOTE,
           "%zu layers go to %s; expect about %zu MB of memory, and %zu MB of disk for the output",
           run->result->quantized_layers, request->scheme->name,
           divide_up(memory_need(run, calibrates), 1000000),
           divide_up(checkpoint_writer_bytes(run->rewrite.writer), 1000000));
    if (!calibrates)
        report(request->reporter, PARE_NOTE, "calibration: none, as no input needs a new scale");
    else if (!options->calibration.data)
        report(request->reporter, PARE_NOTE,
               "the model writes its own calibration text; a data file would save that time");
    model_check_context(model, options->calibration.seq_length, request->reporter);
    return calibration_rows(&run->rows, &(struct calibration_request){
                                            .model = model,
                                            .tokenizer = request->tokenizer,
                                            .path = options->calibration.data,
                                            .rows = options->calibration.size,
                                            .length = options->calibration.seq_length,
                                            .packed = !options->calibration.no_pack,
                                            .seed = options->seed,
                                            .wants_calibration = calibrates,
                                            .wants_held_out = !options->no_verify,
                                            .reporter = request->reporter,
                                        });
}

/* Reads back what was written, so that what is measured is what ships. */
static pare_status verify(struct run *run) {
    const struct quantize_request *request = run->request;
    pare_quantize_result *result = run->result;
    TRY(model_open(&run->written, output_folder(run->rewrite.output), request->model->backend,
                   NULL));
    TRY(path_format(run->written->checkpoint.name, "%s", request->options.output));
    result->bytes = tensor_set_file_bytes(run->written->checkpoint.tensors);
    result->parameters = run->written->parameters;
    result->bits_per_weight = model_bits_per_weight(run->written);
    if (request->options.no_verify)
        return PARE_OK;

    struct scores scores;
    TRY(score_rows(&scores,
                   &(struct scoring_request){run->written, request->model, &run->rows.held_out,
                                             "verifying", request->reporter}));
    result->verified_tokens = scores.predictions;
    result->kl = scores.divergence;
    result->top1_agreement = scores.top_agreement;
    result->collapsed = scores.divergence > COLLAPSE_DIVERGENCE;
    if (result->collapsed)
        report(request->reporter, PARE_WARNING,
               "the model has collapsed: its KL from the source is %.2f; try a wider qformat, or "
               "exclude the layers that matter most",
               scores.divergence);
    return PARE_OK;
}

static json_t *describe_calibration(const struct run *run) {
    const pare_calibration_options *options = &run->request->options.calibration;
    const struct rows *rows = &run->rows.calibration;
    if (!rows->count)
        return json_null();
    const char *slash = options->data ? strrchr(options->data, '/') : NULL;
    return json_pack(
        "{so sI sI sI sb so}", "data", json_printable(slash ? slash + 1 : options->data), "rows",
        (json_int_t)rows->count, "tokens", (json_int_t)rows->tokens.count, "seq_length",
        (json_int_t)options->seq_length, "packed", !options->no_pack, "tokens_hash",
        manifest_hash(rows->tokens.ids, rows->tokens.count * sizeof *rows->tokens.ids));
}

static json_t *describe_run(const struct run *run) {
    const pare_quantize_options *options = &run->request->options;
    const pare_quantize_result *result = run->result;
    json_t *verification =
        options->no_verify ? json_null()
                           : json_pack("{sI sf sf}", "tokens", (json_int_t)result->verified_tokens,
                                       "kl", result->kl, "top1_agreement", result->top1_agreement);
    return json_pack("{ss ss so so sI so so}", "qformat", result->qformat, "algorithm",
                     result->algorithm, "include", json_names(options->include), "exclude",
                     json_names(options->exclude), "seed", (json_int_t)options->seed, "calibration",
                     describe_calibration(run), "verification", verification);
}

static pare_status execute(struct run *run) {
    const struct quantize_request *request = run->request;
    const struct rows *rows = &run->rows.calibration;
    TRY(prepare(run));
    run->result->calibration_rows = rows->count;
    run->result->calibration_tokens = rows->tokens.count;
    if (rows->count)
        TRY(max_calibrate(&run->job, rows, request->options.calibration.batch_size,
                          request->reporter));
    TRY(checkpoint_writer_start(run->rewrite.writer, output_folder(run->rewrite.output),
                                request->reporter));
    TRY(max_write(&run->job, run->rewrite.writer, request->reporter));
    TRY(checkpoint_writer_finish(run->rewrite.writer));
    TRY(verify(run));
    return rewrite_publish(&run->rewrite, "quantize", describe_run(run));
}

pare_status quantize_model(const struct quantize_request *request, pare_quantize_result *result) {
    *result = (pare_quantize_result){
        .qformat = request->scheme->name,
        .algorithm = request->options.algorithm,
        .source_bytes = tensor_set_file_bytes(request->model->checkpoint.tensors),
    };
    struct run run = {.request = request, .result = result};
    pare_status status = execute(&run);
    model_close(run.written);
    row_set_free(&run.rows);
    rewrite_close(&run.rewrite);
    mem_free(run.job.input_amax);
    mem_free(run.selected);
    return status;
}
