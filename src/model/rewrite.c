#include "model/rewrite.h"

#include "checkpoint/manifest.h"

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

static pare_status common_scheme(const struct scheme **scheme, const struct model *model) {
    *scheme = NULL;
    for (size_t i = 0; i < model->linear_count; i++) {
        const struct scheme *own = model->linears[i]->stored.scheme;
        if (own && (i + 1 == model->linear_count || (*scheme && own != *scheme)))
            return fail(
                PARE_UNSUPPORTED,
                "%s %s, which pare cannot write; it can be given an adapter, or exported to dense",
                model->checkpoint.name,
                i + 1 == model->linear_count ? "has a quantized head" : "mixes formats");
        *scheme = own ? own : *scheme;
    }
    return PARE_OK;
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

pare_status rewrite_open(struct rewrite *rewrite, const struct rewrite_request *request) {
    const struct model *model = request->model;
    if (!request->path || !*request->path)
        return fail(PARE_BAD_OPTION, "no output folder was named");
    TRY(check_adapters(request));
    TRY(ALLOC(rewrite->linears, model->linear_count));
    for (size_t i = 0; i < model->linear_count; i++) {
        const struct stored_linear *stored = &model->linears[i]->stored;
        bool quantized = request->keeps_schemes ? stored->scheme != NULL
                                                : request->quantized && request->quantized[i];
        rewrite->linears[i] = (struct planned_linear){stored, quantized};
    }
    struct checkpoint_plan plan = {
        .source = &model->checkpoint,
        .linears = rewrite->linears,
        .linear_count = model->linear_count,
        .scheme = request->scheme,
        .embedding = model->embedding_module,
        .head = model->head->name,
        .tied = model->tied,
        .tie_is_broken = model->tie_is_broken,
        .dense_format =
            request->dense_format ? *request->dense_format : model->embedding.rounding.format,
        .convert_dense = request->dense_format,
        .shard_bytes = request->shard_bytes,
    };
    if (request->keeps_schemes)
        TRY(common_scheme(&plan.scheme, model));
    TRY(checkpoint_writer_open(&rewrite->writer, &plan));
    for (size_t i = 0; i < model->linear_count; i++)
        if (adapter_exists(&model->linears[i]->adapter))
            checkpoint_writer_expect(rewrite->writer, model->linears[i]->stored.module, "weight");
    return rewrite_begin_output(rewrite, request, checkpoint_writer_bytes(rewrite->writer));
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
            status = checkpoint_writer_put_values(rewrite->writer, module, part, run, size);
    }
    mem_free(run);
    return status;
}

static pare_status put_layer(struct rewrite *rewrite, const struct stored_linear *linear,
                             const struct weights *host) {
    TRY(checkpoint_writer_put_rows(rewrite->writer, linear->module, host));
    return checkpoint_writer_put_scales(rewrite->writer, linear->module, host->rounding,
                                        linear->input);
}

pare_status rewrite_copy_codes(struct rewrite *rewrite, const struct stored_linear *linear) {
    TRY(stored_linear_check(linear));
    return put_layer(rewrite, linear, &linear->weights);
}

pare_status rewrite_put_codes(struct rewrite *rewrite, const struct stored_linear *linear,
                              const struct weights *device) {
    struct backend *backend = rewrite->model->backend;
    size_t code_bytes = format_code_bytes(device->rounding.format, device->rows * device->columns);
    uint8_t *bytes;
    TRY(ALLOC(bytes, weights_bytes(device)));
    pare_status status = RUN(backend, download, bytes, device->codes, code_bytes);
    if (status == PARE_OK && device->block_scales)
        status = RUN(backend, download, bytes + code_bytes, device->block_scales,
                     weights_bytes(device) - code_bytes);
    if (status == PARE_OK)
        status = put_layer(rewrite, linear,
                           &(struct weights){device->rounding, device->rows, device->columns, bytes,
                                             bytes + code_bytes});
    mem_free(bytes);
    return status;
}

pare_status rewrite_publish(struct rewrite *rewrite, const char *command, json_t *details) {
    TRY(manifest_write(output_folder(rewrite->output),
                       &(struct manifest){command, &rewrite->model->checkpoint,
                                          rewrite->model->backend, details}));
    return output_publish(rewrite->output);
}

void rewrite_close(struct rewrite *rewrite) {
    checkpoint_writer_close(rewrite->writer);
    output_close(rewrite->output);
    mem_free(rewrite->linears);
}
