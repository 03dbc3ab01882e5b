#include "train/shipping.h"

#include <stdio.h>
#include <string.h>

#include "checkpoint/companions.h"
#include "checkpoint/tensor_writer.h"
#include "store/folder.h"
#include "train/merging.h"

static bool ships_adapter(const struct shipment *shipment) {
    return shipment->parameters->lora.rank && !shipment->options->lora.merge;
}

pare_status shipment_open(struct shipment *shipment, struct courier courier,
                          const pare_train_options *options, const char *const *inputs,
                          size_t input_count) {
    const struct parameters *parameters = courier.whole;
    *shipment = (struct shipment){parameters, courier, .options = options};
    struct rewrite_request request = {
        .model = parameters->model,
        .path = options->output,
        .overwrite = options->overwrite,
        .inputs = inputs,
        .input_count = input_count,
        .layout = parameters->model->checkpoint.layout,
        .merges_adapters = true,
        .shard_bytes = options->max_shard_bytes,
    };
    if (ships_adapter(shipment))
        return rewrite_begin_output(&shipment->rewrite, &request,
                                    parameters->trained * sizeof(float));
    return rewrite_open(&shipment->rewrite, &request);
}

void shipment_close(struct shipment *shipment) {
    if (shipment->parameters)
        courier_drop_all(shipment->courier);
    rewrite_close(&shipment->rewrite);
}

typedef bool parameter_filter(const struct parameter *);

static bool is_factor(const struct parameter *parameter) {
    return parameter->kind == PARAMETER_FACTOR;
}

static pare_status append_values(struct tensor_writer *writer, struct courier courier,
                                 const struct parameter *parameter) {
    struct backend *backend = courier.whole->model->backend;
    TRY(courier_fetch(courier, parameter));
    float run[16 * KIB];
    for (size_t first = 0; first < parameter_count(parameter); first += COUNT_OF(run)) {
        size_t bytes = size_min(COUNT_OF(run), parameter_count(parameter) - first) * sizeof *run;
        TRY(RUN(backend, download, run, parameter->values + first, bytes));
        TRY(tensor_writer_append(writer, parameter->name, run, bytes));
    }
    courier_drop(courier, parameter);
    return PARE_OK;
}

/* In F32, as they are trained. */
static pare_status write_values(const char *folder, struct courier courier,
                                parameter_filter *wanted, uint64_t shard_bytes) {
    const struct parameters *parameters = courier.whole;
    const struct parameter *items = parameters->items;
    struct tensor_writer *writer;
    TRY(tensor_writer_open(&writer, shard_bytes));
    pare_status status = PARE_OK;
    for (size_t i = 0; status == PARE_OK && i < parameters->count; i++)
        if (wanted(&items[i]))
            status = tensor_writer_declare(
                writer, &(struct tensor){.name = items[i].name,
                                         .dtype = DTYPE_F32,
                                         .rank = 2,
                                         .shape = {items[i].rows, items[i].columns}});
    if (status == PARE_OK)
        status = tensor_writer_start(writer, folder);
    for (size_t i = 0; status == PARE_OK && i < parameters->count; i++)
        if (wanted(&items[i]))
            status = append_values(writer, courier, &items[i]);
    if (status == PARE_OK)
        status = tensor_writer_finish(writer);
    tensor_writer_close(writer);
    return status;
}

static const char *last_part(const char *module) {
    const char *dot = strrchr(module, '.');
    return dot ? dot + 1 : module;
}

/* Runtimes expect short names, such as q_proj. Those do where all of that name have an adapter. */
static pare_status list_targets(json_t *targets, const struct model *model) {
    for (size_t i = 0; i < model->linear_count; i++) {
        const char *module = model->linears[i]->stored.module;
        bool all = adapter_exists(&model->linears[i]->adapter), first = true;
        if (!all)
            continue;
        for (size_t j = 0; j < model->linear_count; j++)
            if (strcmp(last_part(model->linears[j]->stored.module), last_part(module)) == 0) {
                all &= adapter_exists(&model->linears[j]->adapter);
                first &= j >= i;
            }
        /* transformers renames Nemotron-H's backbone, and PEFT goes by a name's end. */
        const char *backbone = strstr(module, "backbone.");
        const char *name = backbone ? backbone + strlen("backbone.") : module;
        if (first || !all)
            TRY(json_push(targets, json_string(all ? last_part(module) : name)));
    }
    return PARE_OK;
}

static pare_status write_adapter(struct courier courier, const char *folder) {
    const struct parameters *parameters = courier.whole;
    const struct checkpoint *base = &parameters->model->checkpoint;
    char written[PATH_MAX], path[PATH_MAX], name[PATH_MAX];
    TRY(copy_companions(folder, base->location.folder));
    TRY(write_values(folder, courier, is_factor, UINT64_MAX));
    TRY(path_join(written, folder, SAFETENSORS_FILE));
    TRY(path_join(path, folder, PEFT_WEIGHTS));
    if (rename(written, path) != 0)
        return fail_errno("cannot create %s", path);
    TRY(source_name(name, base));
    const char *revision = *base->location.revision ? base->location.revision : NULL;
    if (revision)
        name[strcspn(name, "@")] = 0;
    json_t *targets = json_array();
    pare_status status = list_targets(targets, parameters->model);
    if (status == PARE_OK)
        return peft_write_config(folder, name, revision, parameters->lora, targets);
    json_decref(targets);
    return status;
}

/* One linear after another, through room for the largest. */
struct packer {
    struct rewrite *rewrite;
    const struct parameters *parameters;
    struct courier courier;
    const struct parameter **trained; /* for each linear; NULL for frozen ones */
    uint64_t seed;
    struct rounder room;
};

static pare_status pack_dense(struct packer *packer, const struct linear *linear,
                              const struct parameter *parameter) {
    struct backend *backend = packer->parameters->model->backend;
    const struct stored_linear *stored = &linear->stored;
    bool merges = adapter_exists(&linear->adapter);
    float *values = merges ? packer->room.values : parameter->values;
    if (!parameter)
        TRY(upload_layer(backend, values, stored));
    else if (merges)
        TRY(RUN(backend, copy_rows,
                &(struct row_copy){values, parameter->values, NULL, NULL, parameter->rows,
                                   parameter->columns}));
    if (merges)
        TRY(adapter_merge(&linear->adapter, backend, values));
    return rewrite_put_values(packer->rewrite, stored->module, "weight", values,
                              linear_weight_count(linear));
}

static pare_status pack_linear(struct packer *packer, const struct linear *linear) {
    struct backend *backend = packer->parameters->model->backend;
    const struct stored_linear *stored = &linear->stored;
    const struct parameter *parameter = packer->trained[linear->index];
    bool merges = adapter_exists(&linear->adapter);
    if (!parameter && !merges)
        return PARE_OK;
    if (!is_quantized(stored))
        return pack_dense(packer, linear, parameter);
    struct rounder trained = {0}, merged = packer->room;
    merged.block_scales = weights_scale_bytes(&stored->weights) ? merged.block_scales : NULL;
    if (parameter)
        trained = parameter_rounder(packer->parameters, parameter);
    if (merges)
        TRY(merge_quantized(backend, linear, parameter ? &trained : NULL, &merged, packer->seed));
    struct weights rounded;
    TRY(round_latents(backend, stored, merges ? &merged : &trained, &rounded));
    return rewrite_put_codes(packer->rewrite, stored, &rounded);
}

static bool is_plain_tensor(const struct parameter *parameter) {
    return parameter->kind == PARAMETER_VECTOR || parameter->kind == PARAMETER_EMBEDDING;
}

static pare_status prepare_packer(struct packer *packer) {
    const struct parameters *parameters = packer->parameters;
    const struct model *model = parameters->model;
    TRY(ALLOC(packer->trained, model->linear_count));
    for (size_t i = 0; i < parameters->count; i++) {
        const struct parameter *parameter = &parameters->items[i];
        if (parameter->kind == PARAMETER_WEIGHTS)
            packer->trained[parameter->linear->index] = parameter;
        if (parameter->kind == PARAMETER_WEIGHTS || is_plain_tensor(parameter))
            WRITE(packer->rewrite->writer, expect, parameter->module, parameter->part);
    }
    size_t largest = model_largest_adapted(model);
    TRY(DEVICE_ALLOC(model->backend, packer->room.values, largest));
    TRY(DEVICE_ALLOC(model->backend, packer->room.codes, largest));
    return DEVICE_ALLOC(model->backend, packer->room.block_scales, largest);
}

static pare_status pack_model(struct packer *packer, const pare_reporter *reporter) {
    const struct parameters *parameters = packer->parameters;
    struct rewrite *rewrite = packer->rewrite;
    TRY(prepare_packer(packer));
    TRY(WRITE(rewrite->writer, start, output_folder(rewrite->output), reporter));
    for (size_t i = 0; i < parameters->count; i++) {
        const struct parameter *parameter = &parameters->items[i];
        /* Factors stay, for their linears. */
        if (is_plain_tensor(parameter) || is_factor(parameter))
            TRY(courier_fetch(packer->courier, parameter));
        if (!is_plain_tensor(parameter))
            continue;
        TRY(rewrite_put_values(rewrite, parameter->module, parameter->part, parameter->values,
                               parameter_count(parameter)));
        courier_drop(packer->courier, parameter);
    }
    for (size_t i = 0; i < parameters->model->linear_count; i++) {
        if (packer->trained[i])
            TRY(courier_fetch(packer->courier, packer->trained[i]));
        TRY(pack_linear(packer, parameters->model->linears[i]));
        if (packer->trained[i])
            courier_drop(packer->courier, packer->trained[i]);
    }
    return rewrite->writer->ops->finish(rewrite->writer);
}

static pare_status write_latents(const struct shipment *shipment) {
    char folder[PATH_MAX], file[PATH_MAX];
    TRY(path_join(folder, output_folder(shipment->rewrite.output), LATENTS_FOLDER));
    TRY(path_join(file, folder, SAFETENSORS_FILE));
    TRY(folder_make_parents(file));
    uint64_t shard_bytes = shipment->options->max_shard_bytes;
    return write_values(folder, shipment->courier, parameter_is_quantized,
                        shard_bytes ? shard_bytes : DEFAULT_SHARD_BYTES);
}

pare_status shipment_write(struct shipment *shipment, const pare_reporter *reporter) {
    const struct model *model = shipment->parameters->model;
    if (ships_adapter(shipment))
        return write_adapter(shipment->courier, output_folder(shipment->rewrite.output));
    struct packer packer = {.rewrite = &shipment->rewrite,
                            .parameters = shipment->parameters,
                            .courier = shipment->courier,
                            .seed = shipment->options->seed};
    pare_status status = pack_model(&packer, reporter);
    RUN(model->backend, release, packer.room.values);
    RUN(model->backend, release, packer.room.codes);
    RUN(model->backend, release, packer.room.block_scales);
    mem_free(packer.trained);
    courier_drop_all(shipment->courier);
    TRY(status);
    return shipment->options->keep_latents ? write_latents(shipment) : PARE_OK;
}
