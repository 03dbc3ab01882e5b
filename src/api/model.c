#include "api/handles.h"
#include "base/report.h"
#include "checkpoint/manifest.h"

pare_status pare_model_open(pare_model **opened, pare_context *context, const char *name) {
    pare_model *model;
    *opened = NULL;
    TRY(ALLOC(model, 1));
    model->context = context;
    pare_status status = model_open(&model->model, name, context->backend, &context->reporter);
    if (status == PARE_OK)
        *opened = model;
    else
        pare_model_close(model);
    return status;
}

void pare_model_close(pare_model *model) {
    if (!model)
        return;
    if (model->tokenizer)
        tokenizer_close(model->tokenizer);
    model_close(model->model);
    mem_free(model);
}

pare_status need_tokenizer(pare_model *model) {
    if (model->tokenizer)
        return PARE_OK;
    return tokenizer_open(&model->tokenizer, model->model->checkpoint.location.folder,
                          model->context->backend->threads);
}

static pare_status count_formats(struct model *model, pare_model_info *info) {
    pare_format_count *formats;
    TRY(ARENA_ALLOC(&model->arena, formats, model->linear_count));
    info->formats = formats;
    for (size_t i = 0; i < model->linear_count; i++) {
        const struct stored_linear *linear = &model->linears[i]->stored;
        const char *name = linear->scheme ? linear->scheme->name
                                          : format_traits(linear->weights.rounding.format)->name;
        size_t at = 0;
        while (formats[at].name && formats[at].name != name)
            at++;
        formats[at] = (pare_format_count){name, formats[at].linears + 1};
        info->format_count = size_max(info->format_count, at + 1);
    }
    return PARE_OK;
}

pare_status pare_model_describe(pare_model *model, pare_model_info *info) {
    struct model *core = model->model;
    *info = (pare_model_info){
        .family = core->family,
        .layers = core->layers,
        .hidden_size = core->width,
        .vocabulary = core->vocabulary,
        .context_length = core->context,
        .parameters = core->parameters,
        .bytes = tensor_set_file_bytes(core->checkpoint.tensors),
        .bits_per_weight = model_bits_per_weight(core),
        .adapter_rank = core->peft.shape.rank,
        .adapter_base = model_has_adapter(core) ? core->peft.base : NULL,
    };
    /* The model works without its manifest. */
    struct provenance made;
    const char *folder =
        model_has_adapter(core) ? core->peft.folder : core->checkpoint.location.folder;
    if (manifest_read(&made, folder) != PARE_OK)
        report(&model->context->reporter, PARE_WARNING, "%s", pare_error_message());
    else if (*made.source)
        TRY(ARENA_PRINTF(&core->arena, info->source, "%s", made.source));
    return count_formats(core, info);
}
