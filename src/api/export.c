#include "api/handles.h"
#include "base/report.h"
#include "model/rewrite.h"

static pare_status resolve(enum format *format, const pare_export_options *options) {
    static const char *const layouts[] = {"dense", NULL};
    const char *const dtypes[] = {
        [FORMAT_F32] = "f32", [FORMAT_F16] = "f16", [FORMAT_BF16] = "bf16", NULL};
    size_t layout, dtype;
    if (!options->to)
        return fail(PARE_BAD_OPTION, "no layout was named; use dense");
    TRY(check_choice(&layout, "layout", options->to, layouts));
    TRY(check_choice(&dtype, "dtype", options->dtype, dtypes));
    *format = (enum format)dtype;
    return PARE_OK;
}

pare_status pare_export_check(const pare_export_options *options) {
    enum format format;
    TRY(resolve(&format, options));
    return check_output_path(options->output, options->overwrite);
}

static void report_losses(const struct model *model, enum format format,
                          const pare_reporter *reporter) {
    bool quantized = false, rounds_inputs = false;
    for (size_t i = 0; i < model->linear_count; i++) {
        quantized |= model->linears[i]->stored.scheme != NULL;
        rounds_inputs |= !format_is_dense(model->linears[i]->stored.input.format);
    }
    if (quantized && format != FORMAT_F32)
        report(reporter, PARE_NOTE,
               "decoded weights are rounded to %s; the dtype f32 keeps them exact",
               format_traits(format)->name);
    if (rounds_inputs)
        report(reporter, PARE_NOTE,
               "a dense model does not round its activations, so it will score better than %s",
               model->checkpoint.name);
}

static pare_status write_dense(struct rewrite *rewrite, pare_export_result *result,
                               const char *dtype, const pare_reporter *reporter) {
    const char *folder = output_folder(rewrite->output);
    TRY(checkpoint_writer_start(rewrite->writer, folder, reporter));
    TRY(checkpoint_writer_finish(rewrite->writer));
    struct model *written;
    TRY(model_open(&written, folder, rewrite->model->backend, NULL));
    result->bytes = tensor_set_file_bytes(written->checkpoint.tensors);
    model_close(written);
    return rewrite_publish(rewrite, "export", json_pack("{ss ss?}", "to", "dense", "dtype", dtype));
}

pare_status pare_export(pare_model *model, const pare_export_options *options,
                        pare_export_result *result) {
    const pare_reporter *reporter = &model->context->reporter;
    enum format format;
    TRY(resolve(&format, options));
    struct rewrite rewrite = {0};
    pare_status status = rewrite_open(&rewrite, &(struct rewrite_request){
                                                    .model = model->model,
                                                    .path = options->output,
                                                    .overwrite = options->overwrite,
                                                    .dense_format = options->dtype ? &format : NULL,
                                                    .shard_bytes = options->max_shard_bytes,
                                                });
    if (status == PARE_OK) {
        report_losses(model->model,
                      options->dtype ? format : model->model->embedding.rounding.format, reporter);
        status = write_dense(&rewrite, result, options->dtype ? format_traits(format)->name : NULL,
                             reporter);
    }
    rewrite_close(&rewrite);
    return status;
}
