#include "model/rewrite.h"

#include "checkpoint/manifest.h"

pare_status rewrite_open(struct rewrite *rewrite, const struct rewrite_request *request) {
    const struct model *model = rewrite->model = request->model;
    if (!request->path || !*request->path)
        return fail(PARE_BAD_OPTION, "no output folder was named");
    TRY(ALLOC(rewrite->linears, model->linear_count));
    for (size_t i = 0; i < model->linear_count; i++)
        rewrite->linears[i] = (struct planned_linear){&model->linears[i]->stored,
                                                      request->quantized && request->quantized[i]};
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
    TRY(checkpoint_writer_open(&rewrite->writer, &plan));
    const char *inputs[] = {model->checkpoint.location.folder, request->data_path};
    return output_begin(&rewrite->output,
                        &(struct output_request){request->path, request->overwrite, inputs,
                                                 COUNT_OF(inputs),
                                                 checkpoint_writer_bytes(rewrite->writer)});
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
