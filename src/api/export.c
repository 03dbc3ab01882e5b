#include <string.h>

#include "api/handles.h"
#include "base/report.h"
#include "model/rewrite.h"

static const char *const layouts[] = {"dense", "modelopt", NULL};

static bool to_dense(const pare_export_options *options) {
    return strcmp(options->to, layouts[0]) == 0;
}

static pare_status resolve(enum format *format, const pare_export_options *options) {
    const char *const dtypes[] = {
        [FORMAT_F32] = "f32", [FORMAT_F16] = "f16", [FORMAT_BF16] = "bf16", NULL};
    size_t layout, dtype;
    if (!options->to)
        return fail(PARE_BAD_OPTION, "no layout was named; use dense or modelopt");
    TRY(check_choice(&layout, "layout", options->to, layouts));
    TRY(check_choice(&dtype, "dtype", options->dtype, dtypes));
    if (options->dtype && !to_dense(options))
        return fail(PARE_BAD_OPTION, "dtype goes only with the layout dense");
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
    bool rounds_inputs = false;
    for (size_t i = 0; i < model->linear_count; i++)
        rounds_inputs |= !format_is_dense(model->linears[i]->stored.input.format);
    if (model_is_quantized(model) && format != FORMAT_F32)
        report(reporter, PARE_NOTE,
               "decoded weights are rounded to %s; the dtype f32 keeps them exact",
               format_traits(format)->name);
    if (rounds_inputs)
        report(reporter, PARE_NOTE,
               "a dense model does not round its activations, so it will score better than %s",
               model->checkpoint.name);
}

static pare_status merge_linear(struct rewrite *rewrite, struct linear *linear, float *room) {
    struct backend *backend = rewrite->model->backend;
    TRY(stored_linear_check(&linear->stored));
    TRY(upload_decoded(backend, room, &linear->stored.weights, linear->stored.module, "weight"));
    TRY(adapter_load(&linear->adapter, backend));
    TRY(adapter_merge(&linear->adapter, backend, room));
    return rewrite_put_values(rewrite, linear->stored.module, "weight", room,
                              linear_weight_count(linear));
}

/* What the writer does not do by itself. */
static pare_status supply_linears(struct rewrite *rewrite) {
    const struct model *model = rewrite->model;
    float *room;
    TRY(DEVICE_ALLOC(model->backend, room, model_largest_adapted(model)));
    pare_status status = PARE_OK;
    for (size_t i = 0; status == PARE_OK && i < model->linear_count; i++) {
        struct linear *linear = model->linears[i];
        if (rewrite->linears[i].quantized)
            status = rewrite_copy_codes(rewrite, &linear->stored);
        else if (adapter_exists(&linear->adapter))
            status = merge_linear(rewrite, linear, room);
        adapter_unload(&linear->adapter, model->backend);
    }
    RUN(model->backend, release, room);
    return status;
}

static pare_status write_model(struct rewrite *rewrite, pare_export_result *result,
                               const char *layout, const char *dtype,
                               const pare_reporter *reporter) {
    const char *folder = output_folder(rewrite->output);
    TRY(checkpoint_writer_start(rewrite->writer, folder, reporter));
    TRY(supply_linears(rewrite));
    TRY(checkpoint_writer_finish(rewrite->writer));
    struct model *written;
    TRY(model_open(&written, folder, rewrite->model->backend, NULL));
    result->bytes = tensor_set_file_bytes(written->checkpoint.tensors);
    model_close(written);
    return rewrite_publish(rewrite, "export", json_pack("{ss ss?}", "to", layout, "dtype", dtype));
}

pare_status pare_export(pare_model *model, const pare_export_options *options,
                        pare_export_result *result) {
    const pare_reporter *reporter = &model->context->reporter;
    const struct model *source = model->model;
    enum format format;
    TRY(resolve(&format, options));
    bool dense = to_dense(options);
    if (!dense && !model_is_quantized(source))
        return fail(
            PARE_BAD_OPTION,
            "%s is dense, and the layout modelopt holds quantized models; quantize it first",
            source->checkpoint.name);
    if (!dense && model_has_adapter(source))
        return fail(PARE_BAD_OPTION,
                    "%s is an adapter; for a whole model in its base's format, train with --merge, "
                    "if need be for --steps 0",
                    source->peft.folder);
    struct rewrite rewrite = {0};
    pare_status status = rewrite_open(&rewrite, &(struct rewrite_request){
                                                    .model = source,
                                                    .path = options->output,
                                                    .overwrite = options->overwrite,
                                                    .dense_format = options->dtype ? &format : NULL,
                                                    .keeps_schemes = !dense,
                                                    .merges_adapters = true,
                                                    .shard_bytes = options->max_shard_bytes,
                                                });
    if (status == PARE_OK && dense)
        report_losses(source, options->dtype ? format : source->embedding.rounding.format,
                      reporter);
    if (status == PARE_OK)
        status = write_model(&rewrite, result, options->to,
                             options->dtype ? format_traits(format)->name : NULL, reporter);
    rewrite_close(&rewrite);
    return status;
}
