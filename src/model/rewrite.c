#include "model/rewrite.h"

#include "checkpoint/manifest.h"
#include "model/gguf_export.h"
#include "store/folder.h"

#define RUN_VALUES ((size_t)1 << 16)

pare_status rewrite_begin_output(struct rewrite *rewrite, const struct rewrite_request *request,
                                 uint64_t bytes) {
    const struct model *model = rewrite->model = request->model;
    const char **inputs;
    TRY(ALLOC(inputs, request->input_count + 2));
    inputs[0] = model->checkpoint.location.folder;
    inputs[1] = model_has_adapter(model) ? model->peft.folder : NULL;
    for (size_t i = 0; i < request->input_count; i++)
        inputs[i + 2] = request->inputs[i];
    pare_status status = output_begin(
        &rewrite->output, &(struct output_request){request->path, request->overwrite, inputs,
                                                   request->input_count + 2, bytes});
    mem_free((void *)inputs);
    return status;
}

pare_status rewrite_check_inputs(const struct rewrite_request *request) {
    const char *source = request->model->checkpoint.location.folder;
    TRY(workplace_check_inputs(request->path, &source, 1));
    return workplace_check_inputs(request->path, request->inputs, request->input_count);
}

pare_status rewrite_open_workplace(struct workplace **workplace,
                                   const struct rewrite_request *request, uint64_t bytes,
                                   const pare_reporter *reporter) {
    struct rewrite trial = {0};
    char progress[PATH_MAX];
    TRY(workplace_name(progress, request->path));
    uint64_t held = folder_bytes(progress);
    pare_status status = rewrite_begin_output(&trial, request, bytes > held ? bytes - held : 0);
    rewrite_close(&trial);
    TRY(status);
    TRY(rewrite_check_inputs(request));
    return workplace_open(workplace, request->path, request->overwrite, reporter);
}

static pare_status check_adapters(const struct rewrite_request *request) {
    const struct model *model = request->model;
    if (model_has_adapter(model) && !request->merges_adapters)
        return fail(PARE_UNSUPPORTED, "%s is an adapter; merge it first, by exporting it to dense",
                    model->peft.folder);
    if (model->tied && adapter_exists(&model->head->linears->adapter))
        return fail(PARE_UNSUPPORTED,
                    "%s adapts a head that is tied to the embedding, and cannot be merged",
                    model->peft.folder);
    return PARE_OK;
}

pare_status rewrite_plan(struct rewrite *rewrite, const struct rewrite_request *request) {
    const struct model *model = rewrite->model = request->model;
    if (!request->path || !*request->path)
        return fail(PARE_BAD_OPTION, "no output folder was named");
    if (model->checkpoint.lacks_weights)
        return model_check_runs(model);
    TRY(check_adapters(request));
    if (!request->layers)
        TRY(model_layers(&rewrite->own_layers, model));
    struct checkpoint_plan plan = {
        .source = &model->checkpoint,
        .layers = request->layers ? request->layers : rewrite->own_layers,
        .layer_count = model_layer_count(model),
        .layout = request->layout,
        .tied = model->tied && !request->unties,
        .tie_is_broken = model->tie_is_broken || request->unties,
        .dense_format = request->dense_format ? *request->dense_format : model_dense_format(model),
        .convert_dense = request->dense_format,
        .shard_bytes = request->shard_bytes,
    };
    TRY(plan.layout == LAYOUT_GGUF ? gguf_export_open(&rewrite->writer, &plan, model)
                                   : folder_writer_open(&rewrite->writer, &plan));
    for (size_t i = 0; i < model->linear_count; i++)
        if (adapter_exists(&model->linears[i]->adapter))
            WRITE(rewrite->writer, expect, model->linears[i]->stored.module, "weight");
    return PARE_OK;
}

pare_status rewrite_open(struct rewrite *rewrite, const struct rewrite_request *request) {
    TRY(rewrite_plan(rewrite, request));
    return rewrite_begin_output(rewrite, request, rewrite->writer->bytes);
}

pare_status rewrite_put_values(struct rewrite *rewrite, const char *module, const char *part,
                               const float *device, size_t count) {
    float *run;
    TRY(ALLOC(run, size_min(count, RUN_VALUES)));
    pare_status status = PARE_OK;
    for (size_t first = 0; status == PARE_OK && first < count; first += RUN_VALUES) {
        size_t size = size_min(RUN_VALUES, count - first);
        status = RUN(rewrite->model->backend, download, run, device + first, size * sizeof *run);
        if (status == PARE_OK)
            status = WRITE(rewrite->writer, put_values, module, part, run, size);
    }
    mem_free(run);
    return status;
}

pare_status rewrite_put_codes(struct rewrite *rewrite, const struct stored_linear *linear,
                              const struct weights *device) {
    struct backend *backend = rewrite->model->backend;
    size_t code_bytes = weights_code_bytes(device);
    uint8_t *bytes;
    TRY(ALLOC(bytes, weights_bytes(device)));
    pare_status status = RUN(backend, download, bytes, device->codes, code_bytes);
    if (status == PARE_OK && device->block_scales)
        status = RUN(backend, download, bytes + code_bytes, device->block_scales,
                     weights_bytes(device) - code_bytes);
    if (status == PARE_OK)
        status = WRITE(rewrite->writer, put_codes, linear->module,
                       &(struct weights){device->rounding, device->rows, device->columns, bytes,
                                         bytes + code_bytes});
    mem_free(bytes);
    return status;
}

pare_status rewrite_read_back(struct model **written, const struct rewrite *rewrite,
                              const struct model *source, const char *name, struct comm *comm) {
    char folder[PATH_MAX] = "";
    if (comm_leads(comm))
        TRY(path_format(folder, "%s", output_folder(rewrite->output)));
    TRY(comm_broadcast(comm, folder, sizeof folder, 0));
    /* The leader may move the folder next, so it waits until all have opened it. */
    TRY(comm_agree(comm, model_open(written, folder, source->backend, NULL)));
    return path_format((*written)->checkpoint.name, "%s", name);
}

pare_status rewrite_publish(struct rewrite *rewrite, const char *command, json_t *details) {
    TRY(manifest_write(output_folder(rewrite->output),
                       &(struct manifest){command, &rewrite->model->checkpoint,
                                          rewrite->model->backend, details}));
    return output_publish(rewrite->output);
}

void rewrite_close(struct rewrite *rewrite) {
    if (rewrite->writer)
        rewrite->writer->ops->close(rewrite->writer);
    output_close(rewrite->output);
    mem_free(rewrite->own_layers);
}
