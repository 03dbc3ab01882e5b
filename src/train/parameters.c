#include "train/parameters.h"

#include <math.h>
#include <string.h>

#include "backend/training.h"
#include "base/random.h"
#include "comm/ranks.h"
#include "numeric/minifloat.h"
#include "train/keeper.h"
#include "train/placement.h"
#include "train/portion.h"

struct rounder parameter_rounder(const struct parameters *parameters,
                                 const struct parameter *parameter) {
    return (struct rounder){parameter->values, parameter->block_scales,
                            parameter->has_log_scales ? parameter[1].values : NULL,
                            parameters->codes};
}

size_t parameters_bytes(const struct parameters *parameters) {
    const struct model *model = parameters->model;
    struct pools pools = place_in_pools(parameters);
    size_t bytes =
        (pools.values + pools.gradients) * sizeof(float) + pools.block_scales + pools.codes;
    size_t dense_bytes = model->backend->precision == PRECISION_BF16 ? 2 : 4;
    for (size_t i = 0; i < parameters->count; i++) {
        const struct parameter *parameter = &parameters->items[i];
        if (parameter->linear && !parameter->is_transient &&
            !is_quantized(&parameter->linear->stored))
            bytes += dense_bytes * parameter_count(parameter) -
                     weights_bytes(&parameter->linear->stored.weights);
    }
    return bytes + fp8_bytes(&parameters->fp8) +
           (parameters->sharding == SHARD_EVERYTHING ? kept_model_bytes(model)
                                                     : model_bytes(model));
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

/* Between a slice and its place among the whole values. */
static pare_status copy_slice(struct backend *backend, const struct parameter *parameter,
                              bool to_whole) {
    float *own = parameter->own.values, *place = parameter->values + parameter->own.first;
    if (own == place)
        return PARE_OK;
    return RUN(backend, copy_rows,
               &(struct row_copy){to_whole ? place : own, to_whole ? own : place, NULL, NULL,
                                  parameter->own.room / MOMENT_BLOCK, MOMENT_BLOCK});
}

pare_status parameter_gather(const struct parameters *parameters,
                             const struct parameter *parameter) {
    if (!parameter->is_sharded)
        return PARE_OK;
    TRY(copy_slice(parameters->model->backend, parameter, true));
    return comm_gather(parameter->holders, parameter->values, parameter->own.room);
}

/* Its products would round it to BF16 anyway, and nothing else reads the whole of it. */
static bool travels_narrow(const struct parameters *parameters, const struct parameter *parameter) {
    return parameter->is_sharded && parameter->is_borrowed && !parameters->shows_stored &&
           parameters->model->backend->precision == PRECISION_BF16 &&
           !parameter_is_quantized(parameter) && !parameter->linear->fp8;
}

static pare_status show_narrow(const struct parameters *parameters,
                               const struct parameter *parameter) {
    struct backend *backend = parameters->model->backend;
    const struct rounding narrow = {.format = FORMAT_BF16};
    const struct slice *own = &parameter->own;
    uint8_t *codes = (uint8_t *)parameter->values;
    TRY(RUN(backend, encode, codes + format_code_bytes(FORMAT_BF16, own->first),
            &(struct scaled_values){own->values, NULL, own->room / MOMENT_BLOCK, MOMENT_BLOCK,
                                    narrow}));
    TRY(comm_gather(parameter->holders, parameter->values, own->room / 2));
    return RUN(backend, update_matrix, &parameter->linear->matrix,
               &(struct weights){narrow, parameter->rows, parameter->columns, .codes = codes});
}

pare_status parameter_show(const struct parameters *parameters, const struct parameter *parameter) {
    if (travels_narrow(parameters, parameter))
        return show_narrow(parameters, parameter);
    struct backend *backend = parameters->model->backend;
    const struct weights *stored = stored_dense(parameters->model, parameter);
    float *values = parameter->values;
    TRY(parameter_gather(parameters, parameter));
    if (parameters->shows_stored && stored) {
        values = parameter->is_borrowed || parameters->source ? values : parameter->gradients;
        TRY(RUN(backend, round_values, values, parameter->values, parameter->rows,
                parameter->columns, stored->rounding));
    }
    return apply(parameters, parameter, values);
}

pare_status parameters_apply(const struct parameters *parameters) {
    for (size_t i = 0; i < parameters->count; i++)
        if (!parameters->items[i].is_transient)
            TRY(parameter_show(parameters, &parameters->items[i]));
    return PARE_OK;
}

pare_status parameters_reflect(struct parameters *mirror, size_t index) {
    const struct parameter *own = parameters_find(mirror, index);
    mirror->shows_stored = mirror->source->shows_stored;
    TRY(portions_collect(mirror->source, index, own, own ? own->values : NULL));
    return own ? parameter_show(mirror, own) : PARE_OK;
}

pare_status parameter_read_scales(const struct parameters *parameters,
                                  const struct parameter *parameter) {
    if (!parameter->block_scales)
        return PARE_OK;
    const struct stored_linear *stored = &parameter->linear->stored;
    struct held_rows held = {0};
    pare_status status = stored_linear_read(&held, stored, 0, stored->weights.rows);
    if (status == PARE_OK)
        status = RUN(parameters->model->backend, upload, parameter->block_scales,
                     held.weights.block_scales, weights_scale_bytes(&held.weights));
    held_rows_free(&held);
    return status;
}

/* What is not trained. */
static pare_status load_rest(const struct parameters *parameters) {
    const struct model *model = parameters->model;
    return parameters->sharding == SHARD_EVERYTHING ? block_load(model->head, model->backend)
                                                    : model_load(model);
}

pare_status parameters_apply_as_stored(struct parameters *parameters) {
    parameters->shows_stored = true;
    fp8_disengage(&parameters->fp8);
    TRY(parameters_apply(parameters));
    return load_rest(parameters);
}

pare_status parameters_resume(struct parameters *parameters) {
    parameters->shows_stored = false;
    TRY(RUN(parameters->model->backend, clear, parameters->gradients,
            place_in_pools(parameters).gradients * sizeof(float)));
    TRY(fp8_engage(&parameters->fp8));
    return parameters_apply(parameters);
}

/* PEFT's start for the first factor: uniform, within one over the root of its inputs. */
static float random_factor(const struct parameter *whole, uint64_t seed, size_t place) {
    return (2 * random_uniform(seed, whole->index, place) - 1) / sqrtf((float)whole->columns);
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
            values[i] = random_factor(&parameters->whole->items[parameter->index], seed,
                                      excerpt_locate(&parameter->excerpt, i).first);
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
    for (size_t i = 0; status == PARE_OK && i < parameters->count; i++) {
        status = reset(parameters, i, seed, &latents);
        if (status == PARE_OK)
            status = copy_slice(parameters->model->backend, &parameters->items[i], false);
    }
    if (status == PARE_OK)
        latents_report(&latents);
    latents_close(&latents);
    return status;
}

pare_status parameters_load(struct parameters *parameters, uint64_t seed,
                            const pare_reporter *reporter) {
    struct backend *backend = parameters->model->backend;
    struct pools pools = place_in_pools(parameters);
    parameters->seed = seed;
    TRY(DEVICE_ALLOC(backend, parameters->values, pools.values));
    TRY(DEVICE_ALLOC(backend, parameters->gradients, pools.gradients));
    TRY(DEVICE_ALLOC(backend, parameters->block_scales, pools.block_scales));
    TRY(DEVICE_ALLOC(backend, parameters->codes, pools.codes));
    TRY(RUN(backend, clear, parameters->values, pools.values * sizeof(float)));
    place_in_pools(parameters);
    for (size_t i = 0; i < parameters->count; i++) {
        const struct parameter *parameter = &parameters->items[i];
        attach(parameters->model, parameter, parameter->values, parameter->gradients);
    }
    if (parameters->source) {
        for (size_t i = 0; i < parameters->count; i++)
            TRY(parameter_read_scales(parameters, &parameters->items[i]));
        for (size_t i = 0; i < parameters->whole->count; i++)
            TRY(parameters_reflect(parameters, i));
    } else {
        TRY(parameters_reset(parameters, seed, reporter));
        TRY(parameters_resume(parameters));
    }
    return load_rest(parameters);
}

pare_status parameters_finish_gradients(const struct parameters *parameters) {
    struct backend *backend = parameters->model->backend;
    for (size_t i = 0; i < parameters->count; i++) {
        const struct parameter *weights = &parameters->items[i];
        if (!weights->has_log_scales)
            continue;
        /* Each block of the slice counts as a row. */
        const struct slice *own = &weights->own;
        size_t first = own->first / NVFP4_BLOCK;
        if (own->count)
            TRY(RUN(backend, scale_gradients, weights[1].gradients + first,
                    &(struct scaled_values){own->values, weights->block_scales + first,
                                            own->count / NVFP4_BLOCK, NVFP4_BLOCK,
                                            weights->linear->stored.weights.rounding},
                    own->gradients));
        if (weights->is_sharded)
            TRY(ranks_sum(weights->holders, weights[1].gradients, parameter_count(&weights[1])));
        if (weights->frozen)
            TRY(RUN(backend, clear, own->gradients, own->count * sizeof(float)));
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
    const uint64_t stream = random_bits(parameters->seed, parameter->index, UINT64_MAX);
    float run[32 * KIB];
    for (size_t first = 0, count; first < parameter->own.count; first += count) {
        struct range place = excerpt_locate(&parameter->excerpt, parameter->own.first + first);
        count = size_min(size_min(COUNT_OF(run), place.count), parameter->own.count - first);
        TRY(RUN(backend, download, run, parameter->own.values + first, count * sizeof *run));
#pragma omp parallel for num_threads(backend->threads) if (count == COUNT_OF(run))
        for (size_t i = 0; i < count; i++) {
            int64_t draw = (int64_t)(random_mix(stream + place.first + i) >> 32);
            int32_t shift = (int32_t)(draw * (2 * reach + 1) >> 32) - reach;
            if (isnormal(run[i]))
                run[i] = float_from_bits(float_bits(run[i]) + (uint32_t)shift);
        }
        TRY(RUN(backend, upload, parameter->own.values + first, run, count * sizeof *run));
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
    if (!model->whole)
        model_unload(model);
    for (size_t i = 0; parameters->made_adapters && i < model->linear_count; i++)
        model->linears[i]->adapter = (struct adapter){0};
    RUN(model->backend, release, parameters->values);
    RUN(model->backend, release, parameters->gradients);
    RUN(model->backend, release, parameters->block_scales);
    RUN(model->backend, release, parameters->codes);
    if (model->whole)
        model_close_part(model);
    mem_free(parameters->items);
    arena_free(&parameters->arena);
    *parameters = (struct parameters){0};
}
