#include "train/parameters.h"

#include <math.h>
#include <string.h>

#include "backend/training.h"
#include "base/random.h"
#include "numeric/minifloat.h"

size_t parameter_room(const struct parameter *parameter) {
    return round_up(parameter_count(parameter), MOMENT_BLOCK);
}

static size_t block_scale_count(const struct parameter *parameter) {
    return parameter_is_quantized(parameter)
               ? weights_scale_bytes(&parameter->linear->stored.weights)
               : 0;
}

struct rounder parameter_rounder(const struct parameters *parameters,
                                 const struct parameter *parameter) {
    return (struct rounder){parameter->values, parameter->block_scales,
                            parameter->has_log_scales ? parameter[1].values : NULL,
                            parameters->codes};
}

struct totals {
    size_t values, block_scales, most_codes;
};

static struct totals count_totals(const struct parameters *parameters) {
    struct totals totals = {0};
    for (size_t i = 0; i < parameters->count; i++) {
        const struct parameter *parameter = &parameters->items[i];
        totals.values += parameter_room(parameter);
        totals.block_scales += block_scale_count(parameter);
        if (parameter_is_quantized(parameter))
            totals.most_codes =
                size_max(totals.most_codes, weights_bytes(&parameter->linear->stored.weights));
    }
    return totals;
}

size_t parameters_bytes(const struct parameters *parameters) {
    struct totals totals = count_totals(parameters);
    size_t bytes = 2 * totals.values * sizeof(float) + totals.block_scales + totals.most_codes;
    size_t dense_bytes = parameters->model->backend->precision == PRECISION_BF16 ? 2 : 4;
    for (size_t i = 0; i < parameters->count; i++) {
        const struct parameter *parameter = &parameters->items[i];
        if (parameter->linear && !is_quantized(&parameter->linear->stored))
            bytes += dense_bytes * parameter_count(parameter) -
                     weights_bytes(&parameter->linear->stored.weights);
    }
    return bytes + model_bytes(parameters->model) + fp8_bytes(&parameters->fp8);
}

/* Points the model at a parameter's values and gradients, or with NULL, away from them. */
static void attach(struct model *model, const struct parameter *parameter, float *values,
                   float *gradients) {
    if (parameter->vector) {
        parameter->vector->device = values;
        parameter->vector->gradient = parameter->frozen ? NULL : gradients;
    }
    if (parameter->kind == PARAMETER_EMBEDDING) {
        model->embedding_table = values;
        model->embedding_gradient = gradients;
    }
    if (parameter->linear && parameter->kind != PARAMETER_LOG_SCALES)
        parameter->linear->gradient = gradients;
}

static pare_status apply(const struct parameters *parameters, const struct parameter *parameter,
                         float *values) {
    struct backend *backend = parameters->model->backend;
    attach(parameters->model, parameter, values, parameter->gradients);
    if (!parameter->linear || parameter->kind == PARAMETER_LOG_SCALES)
        return PARE_OK;
    if (parameter->linear->fp8) {
        TRY(fp8_cast_weights(parameter->linear->fp8, backend, values, parameter->rows,
                             parameter->columns));
        if (parameters->fp8.settings.alone)
            return PARE_OK;
    }
    struct weights weights = {
        .rows = parameter->rows, .columns = parameter->columns, .codes = (const uint8_t *)values};
    if (parameter_is_quantized(parameter)) {
        struct rounder rounder = parameter_rounder(parameters, parameter);
        TRY(round_latents(backend, &parameter->linear->stored, &rounder, &weights));
    }
    return RUN(backend, update_matrix, &parameter->linear->matrix, &weights);
}

pare_status parameters_apply(const struct parameters *parameters) {
    for (size_t i = 0; i < parameters->count; i++)
        TRY(apply(parameters, &parameters->items[i], parameters->items[i].values));
    return PARE_OK;
}

/* As the files hold a parameter; NULL if that is not as a dense tensor of the model. */
static const struct weights *stored_dense(const struct model *model,
                                          const struct parameter *parameter) {
    if (parameter->kind == PARAMETER_VECTOR)
        return &parameter->vector->stored;
    if (parameter->kind == PARAMETER_EMBEDDING)
        return &model->embedding.weights;
    bool dense = parameter->kind == PARAMETER_WEIGHTS && !parameter_is_quantized(parameter);
    return dense ? &parameter->linear->stored.weights : NULL;
}

pare_status parameters_apply_as_stored(const struct parameters *parameters) {
    struct backend *backend = parameters->model->backend;
    fp8_disengage(&parameters->fp8);
    for (size_t i = 0; i < parameters->count; i++) {
        const struct parameter *parameter = &parameters->items[i];
        const struct weights *stored = stored_dense(parameters->model, parameter);
        if (stored)
            TRY(RUN(backend, round_values, parameter->gradients, parameter->values, parameter->rows,
                    parameter->columns, stored->rounding));
        TRY(apply(parameters, parameter, stored ? parameter->gradients : parameter->values));
    }
    return model_load(parameters->model);
}

pare_status parameters_resume(const struct parameters *parameters) {
    TRY(RUN(parameters->model->backend, clear, parameters->gradients,
            count_totals(parameters).values * sizeof(float)));
    TRY(fp8_engage(&parameters->fp8));
    return parameters_apply(parameters);
}

/* PEFT's start for the first factor: uniform, within one over the root of its inputs. */
static float random_factor(const struct parameter *parameter, uint64_t seed, size_t stream,
                           size_t i) {
    return (2 * random_uniform(seed, stream, i) - 1) / sqrtf((float)parameter->columns);
}

static pare_status fill_log_scales(float *values, const struct stored_linear *linear) {
    struct held_rows held = {0};
    pare_status status = stored_linear_read(&held, linear, 0, linear->weights.rows);
    for (size_t i = 0; status == PARE_OK && i < weights_scale_bytes(&held.weights); i++) {
        float scale = minifloat_decode(E4M3, held.weights.block_scales[i]);
        values[i] = scale > 0 ? log2f(scale) : -32; /* which rounds to a scale of 0 */
    }
    held_rows_free(&held);
    return status;
}

/* For what no file holds. */
static pare_status invent_values(const struct parameters *parameters, size_t index, uint64_t seed) {
    const struct parameter *parameter = &parameters->items[index];
    float *values;
    TRY(ALLOC(values, parameter_count(parameter)));
    pare_status status = PARE_OK;
    if (parameter->kind == PARAMETER_LOG_SCALES)
        status = fill_log_scales(values, &parameter->linear->stored);
    else if (strstr(parameter->name, PEFT_DOWN "."))
        for (size_t i = 0; i < parameter_count(parameter); i++)
            values[i] = random_factor(parameter, seed, index, i);
    if (status == PARE_OK)
        status = RUN(parameters->model->backend, upload, parameter->values, values,
                     parameter_count(parameter) * sizeof *values);
    mem_free(values);
    return status;
}

static pare_status reset(const struct parameters *parameters, size_t index, uint64_t seed,
                         struct latents *latents) {
    const struct parameter *parameter = &parameters->items[index];
    if (parameter_is_quantized(parameter))
        return latents_upload(
            latents, &parameter->linear->stored,
            &(struct rounder){parameter->values, parameter->block_scales, NULL, parameters->codes});
    struct backend *backend = parameters->model->backend;
    if (parameter->kind == PARAMETER_EMBEDDING)
        return upload_layer(backend, parameter->values, &parameters->model->embedding);
    if (parameter->kind == PARAMETER_WEIGHTS)
        return upload_layer(backend, parameter->values, &parameter->linear->stored);
    if (!parameter->vector || !parameter->vector->stored.codes)
        return invent_values(parameters, index, seed);
    return upload_decoded(backend, parameter->values, &parameter->vector->stored, parameter->module,
                          parameter->part);
}

pare_status parameters_reset(const struct parameters *parameters, uint64_t seed,
                             const pare_reporter *reporter) {
    struct latents latents = {.model = parameters->model, .reporter = reporter};
    pare_status status = PARE_OK;
    for (size_t i = 0; status == PARE_OK && i < parameters->count; i++)
        status = reset(parameters, i, seed, &latents);
    if (status == PARE_OK)
        latents_report(&latents);
    latents_close(&latents);
    return status;
}

pare_status parameters_load(struct parameters *parameters, uint64_t seed,
                            const pare_reporter *reporter) {
    struct backend *backend = parameters->model->backend;
    struct totals totals = count_totals(parameters), used = {0};
    parameters->seed = seed;
    TRY(DEVICE_ALLOC(backend, parameters->values, totals.values));
    TRY(DEVICE_ALLOC(backend, parameters->gradients, totals.values));
    TRY(DEVICE_ALLOC(backend, parameters->block_scales, totals.block_scales));
    TRY(DEVICE_ALLOC(backend, parameters->codes, totals.most_codes));
    TRY(RUN(backend, clear, parameters->values, totals.values * sizeof(float)));
    for (size_t i = 0; i < parameters->count; i++) {
        struct parameter *parameter = &parameters->items[i];
        parameter->values = parameters->values + used.values;
        parameter->gradients = parameters->gradients + used.values;
        if (block_scale_count(parameter))
            parameter->block_scales = parameters->block_scales + used.block_scales;
        attach(parameters->model, parameter, parameter->values, parameter->gradients);
        used.values += parameter_room(parameter);
        used.block_scales += block_scale_count(parameter);
    }
    TRY(parameters_reset(parameters, seed, reporter));
    TRY(parameters_resume(parameters));
    return model_load(parameters->model);
}

pare_status parameters_finish_gradients(const struct parameters *parameters) {
    struct backend *backend = parameters->model->backend;
    for (size_t i = 0; i < parameters->count; i++) {
        const struct parameter *weights = &parameters->items[i];
        if (!weights->has_log_scales)
            continue;
        struct scaled_values values = {weights->values, weights->block_scales, weights->rows,
                                       weights->columns, weights->linear->stored.weights.rounding};
        TRY(RUN(backend, scale_gradients, weights[1].gradients, &values, weights->gradients));
        if (weights->frozen)
            TRY(RUN(backend, clear, weights->gradients, parameter_count(weights) * sizeof(float)));
    }
    return PARE_OK;
}

static pare_status scatter(const struct parameters *parameters, size_t index) {
    const struct parameter *parameter = &parameters->items[index];
    const struct weights *stored = stored_dense(parameters->model, parameter);
    if (!stored || stored->rounding.format == FORMAT_F32)
        return PARE_OK;
    struct backend *backend = parameters->model->backend;
    /* In the last places of F32, just short of half a step of the stored type. */
    const int32_t reach = stored->rounding.format == FORMAT_BF16 ? 0x7FFF : 0xFFF;
    const uint64_t stream = random_bits(parameters->seed, index, UINT64_MAX);
    float run[16 * KIB];
    for (size_t first = 0; first < parameter_count(parameter); first += COUNT_OF(run)) {
        size_t count = size_min(COUNT_OF(run), parameter_count(parameter) - first);
        TRY(RUN(backend, download, run, parameter->values + first, count * sizeof *run));
        for (size_t i = 0; i < count; i++) {
            int64_t draw = (int64_t)(random_mix(stream + first + i) >> 32);
            int32_t shift = (int32_t)(draw * (2 * reach + 1) >> 32) - reach;
            if (isnormal(run[i]))
                run[i] = float_from_bits(float_bits(run[i]) + (uint32_t)shift);
        }
        TRY(RUN(backend, upload, parameter->values + first, run, count * sizeof *run));
    }
    return PARE_OK;
}

pare_status parameters_scatter(const struct parameters *parameters) {
    for (size_t i = 0; i < parameters->count; i++)
        TRY(scatter(parameters, i));
    return PARE_OK;
}

void parameters_close(struct parameters *parameters) {
    struct model *model = parameters->model;
    if (!model)
        return;
    for (size_t i = 0; i < parameters->count; i++)
        attach(model, &parameters->items[i], NULL, NULL);
    fp8_close(&parameters->fp8);
    model_unload(model);
    for (size_t i = 0; parameters->made_adapters && i < model->linear_count; i++)
        model->linears[i]->adapter = (struct adapter){0};
    RUN(model->backend, release, parameters->values);
    RUN(model->backend, release, parameters->gradients);
    RUN(model->backend, release, parameters->block_scales);
    RUN(model->backend, release, parameters->codes);
    mem_free(parameters->items);
    arena_free(&parameters->arena);
    *parameters = (struct parameters){0};
}
