#include "model/model.h"

#include "base/report.h"
#include "checkpoint/modelopt.h"
#include "model/family.h"

/* pare goes by the tensors, but a runtime goes by the settings. Old files leave the head unlisted.
 */
static void report_stale_settings(const struct model *model, const pare_reporter *reporter) {
    for (size_t i = 0; i + 1 < model->linear_count; i++) {
        const struct stored_linear *linear = &model->linears[i]->stored;
        if ((linear->scheme != NULL) == modelopt_promises_codes(&model->checkpoint, linear->module))
            continue;
        report(reporter, PARE_WARNING,
               "%s: %s is %s, but the quantization config says otherwise; runtimes may refuse it",
               model->checkpoint.name, linear->module, linear->scheme ? "quantized" : "dense");
        return;
    }
}

pare_status model_open(struct model **opened, const char *name, struct backend *backend,
                       const pare_reporter *reporter) {
    struct model *model;
    *opened = NULL;
    TRY(ALLOC(model, 1));
    model->backend = backend;
    pare_status status = checkpoint_open(&model->checkpoint, name, family_check, reporter);
    if (status == PARE_OK)
        status = family_build(model, reporter);
    if (status != PARE_OK) {
        model_close(model);
        return status;
    }
    checkpoint_report_unclaimed(&model->checkpoint, reporter);
    report_stale_settings(model, reporter);
    *opened = model;
    return PARE_OK;
}

void model_close(struct model *model) {
    if (!model)
        return;
    checkpoint_close(&model->checkpoint);
    mem_free(model->blocks);
    mem_free(model->linears);
    arena_free(&model->arena);
    mem_free(model);
}

double model_bits_per_weight(const struct model *model) {
    const struct checkpoint *checkpoint = &model->checkpoint;
    const struct tensor *copy =
        model->tied ? checkpoint_find(checkpoint, model->head->name, "weight") : NULL;
    size_t count;
    const struct tensor *tensors = tensor_set_all(checkpoint->tensors, &count);
    double bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (checkpoint->claimed[i] && &tensors[i] != copy)
            bytes += (double)tensors[i].bytes;
    return 8 * bytes / (double)model->parameters;
}

size_t model_scratch_floats(const struct model *model, size_t tokens) {
    size_t floats = tokens * model->width;
    for (size_t i = 0; i < model->block_count; i++)
        floats = size_max(floats, model->blocks[i]->kind->scratch_floats(model->blocks[i], tokens));
    return floats;
}

void model_check_context(const struct model *model, size_t length, const pare_reporter *reporter) {
    if (length > model->context)
        report(reporter, PARE_WARNING,
               "sequences reach %zu tokens, but the max_position_embeddings of %s is %zu", length,
               model->checkpoint.name, model->context);
}

pare_status model_embed(const struct model *model, float *residual, const int32_t *ids,
                        size_t count) {
    for (size_t i = 0; i < count; i++)
        if (ids[i] < 0 || (size_t)ids[i] >= model->vocabulary)
            return fail(PARE_BAD_INPUT,
                        "%s: the token id %d is outside its vocabulary of %zu; the tokenizer does "
                        "not belong to this model",
                        model->checkpoint.name, ids[i], model->vocabulary);
    const size_t run = size_min(count, 256), width = model->width;
    float *values;
    TRY(ALLOC(values, run * width));
    pare_status status = PARE_OK;
    for (size_t first = 0; status == PARE_OK && first < count; first += run) {
        size_t rows = size_min(run, count - first);
        for (size_t i = 0; i < rows; i++) {
            struct weights row = weights_slice(&model->embedding, (size_t)ids[first + i], 1);
            weights_decode(values + i * width, &row);
        }
        status = RUN(model->backend, upload, residual + first * width, values,
                     rows * width * sizeof *values);
    }
    mem_free(values);
    return status;
}

pare_status head_logits(const struct block *head, struct backend *backend, float *logits,
                        const float *residual, size_t rows, float *scratch) {
    TRY(RUN(backend, rms_norm, scratch, residual, head->vectors->device, rows, head->width,
            head->epsilon));
    return linear_project(backend, NULL,
                          &(struct projection){head->linears, 1, {logits}, scratch, rows, false});
}
