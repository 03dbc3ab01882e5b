#include <string.h>

#include "api/handles.h"
#include "base/report.h"
#include "checkpoint/compressed.h"
#include "model/rewrite.h"

static struct layout_wish wish_of(const pare_export_options *options) {
    bool is_open = options->to && !options->runtime && strcmp(options->to, "auto") == 0;
    return (struct layout_wish){.to = is_open ? NULL : options->to, .runtime = options->runtime};
}

static pare_status check_dtype(const pare_export_options *options, bool converts) {
    if (options->dtype && !converts)
        return fail(PARE_BAD_OPTION, "dtype goes only with the layouts dense and gguf");
    return PARE_OK;
}

static pare_status resolve(enum format *format, const pare_export_options *options) {
    const char *const dtypes[] = {
        [FORMAT_F32] = "f32", [FORMAT_F16] = "f16", [FORMAT_BF16] = "bf16", NULL};
    size_t dtype;
    if (!options->to && !options->runtime)
        return fail(PARE_BAD_OPTION, "no layout was named; give --to dense, modelopt, "
                                     "compressed-tensors, gguf or auto, or a runtime with --for");
    TRY(layout_check_wish(wish_of(options)));
    TRY(check_choice(&dtype, "dtype", options->dtype, dtypes));
    bool converts = options->to
                        ? strcmp(options->to, layout_name(LAYOUT_MODELOPT)) != 0 &&
                              strcmp(options->to, layout_name(LAYOUT_COMPRESSED_TENSORS)) != 0
                        : strcmp(options->runtime, "llama.cpp") == 0;
    TRY(check_dtype(options, converts));
    *format = (enum format)dtype;
    return PARE_OK;
}

pare_status pare_export_check(const pare_export_options *options) {
    enum format format;
    TRY(resolve(&format, options));
    return check_output_path(options->output, options->overwrite);
}

static void report_dense_losses(const struct model *model, enum format format,
                                const pare_reporter *reporter) {
    bool rounds_inputs = false, rounds_cache = false;
    for (size_t i = 0; i < model->linear_count; i++) {
        rounds_inputs |= !format_is_dense(model->linears[i]->stored.input.format);
        rounds_cache |= !format_is_dense(model->linears[i]->stored.cache.format);
    }
    if (model_is_quantized(model) && format != FORMAT_F32)
        report(reporter, PARE_NOTE,
               "decoded weights are rounded to %s; the dtype f32 keeps them exact",
               format_traits(format)->name);
    if (rounds_inputs || rounds_cache)
        report(reporter, PARE_NOTE,
               "a dense model does not round its %s, so it will score better than %s",
               rounds_inputs ? "activations" : "KV cache", model->checkpoint.name);
}

static void report_finer_steps(const struct model *model, const pare_reporter *reporter) {
    enum format dense = model_dense_format(model);
    for (size_t i = 0; dense != FORMAT_F32 && i < model->linear_count; i++) {
        struct rounding own = compressed_equivalent(model->linears[i]->stored.weights.rounding);
        if (format_traits(own.format)->grids && !steps_are_bytes(own.format) &&
            own.step_type != dense) {
            report(reporter, PARE_NOTE,
                   "the steps stay %s; a runtime that computes in %s may round them to that",
                   format_traits(own.step_type)->name, format_traits(dense)->name);
            return;
        }
    }
}

static pare_status merge_linear(struct rewrite *rewrite, struct linear *linear, float *room) {
    struct backend *backend = rewrite->model->backend;
    TRY(upload_layer(backend, room, &linear->stored));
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
        if (adapter_exists(&linear->adapter))
            status = merge_linear(rewrite, linear, room);
        adapter_unload(&linear->adapter, model->backend);
    }
    RUN(model->backend, release, room);
    return status;
}

static pare_status write_model(struct rewrite *rewrite, pare_export_result *result,
                               const char *dtype, const pare_reporter *reporter) {
    const char *folder = output_folder(rewrite->output);
    TRY(WRITE(rewrite->writer, start, folder, reporter));
    TRY(supply_linears(rewrite));
    TRY(rewrite->writer->ops->finish(rewrite->writer));
    struct model *written;
    TRY(model_open_tensors(&written, folder, rewrite->model->backend, NULL));
    result->bytes = tensor_set_file_bytes(written->checkpoint.tensors);
    model_close(written);
    return rewrite_publish(rewrite, "export",
                           json_pack("{ss ss?}", "to", result->layout, "dtype", dtype));
}

static pare_status choose_layout(enum layout *layout, const struct model *model,
                                 const pare_export_options *options,
                                 const pare_reporter *reporter) {
    struct stored_linear *layers;
    TRY(model_layers(&layers, model));
    struct layout_wish wish = wish_of(options);
    wish.lacks_gguf = !model_can_run(model);
    wish.is_uneven = model->is_uneven;
    wish.has_odd_heads = model->has_odd_heads;
    pare_status status = layout_choose(layout, wish, layers, model_layer_count(model), reporter);
    mem_free(layers);
    TRY(status);
    if (wish.to && strcmp(wish.to, layout_name(*layout)) != 0)
        return fail(PARE_BAD_OPTION,
                    "%s is dense, and the layout %s holds quantized models; quantize it first",
                    model->checkpoint.name, options->to);
    TRY(check_dtype(options, *layout == LAYOUT_DENSE || *layout == LAYOUT_GGUF));
    if (*layout != LAYOUT_DENSE && model_is_quantized(model) && model_has_adapter(model))
        return fail(PARE_BAD_OPTION,
                    "%s is an adapter; for a whole model in its base's format, train with --merge, "
                    "if need be for --steps 0",
                    model->peft.folder);
    return PARE_OK;
}

pare_status pare_export(pare_model *model, const pare_export_options *options,
                        pare_export_result *result) {
    const pare_reporter *reporter = &model->context->reporter;
    const struct model *source = model->model;
    enum format format;
    enum layout layout;
    TRY(resolve(&format, options));
    TRY(choose_layout(&layout, source, options, reporter));
    result->layout = layout_name(layout);
    struct rewrite rewrite = {0};
    pare_status status = rewrite_open(&rewrite, &(struct rewrite_request){
                                                    .model = source,
                                                    .path = options->output,
                                                    .overwrite = options->overwrite,
                                                    .dense_format = options->dtype ? &format : NULL,
                                                    .layout = layout,
                                                    .merges_adapters = true,
                                                    .shard_bytes = options->max_shard_bytes,
                                                });
    if (status == PARE_OK)
        layout_check_name(layout, options->output, reporter);
    if (status == PARE_OK && layout == LAYOUT_DENSE)
        report_dense_losses(source, options->dtype ? format : model_dense_format(source), reporter);
    if (status == PARE_OK && layout == LAYOUT_COMPRESSED_TENSORS)
        report_finer_steps(source, reporter);
    if (status == PARE_OK)
        status = write_model(&rewrite, result, options->dtype ? format_traits(format)->name : NULL,
                             reporter);
    rewrite_close(&rewrite);
    return status;
}
