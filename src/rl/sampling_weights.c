#include "rl/sampling_weights.h"

#include "comm/ranks.h"

struct stand_in {
    bool has_weights; /* otherwise the linear's own matrix serves */
    struct rounding rounding;
    /* What is exchanged with the linear. */
    struct matrix *matrix;
    const struct fp8_scheme *cast;
    struct fp8_layer *fp8;
};

static struct weights shape_of(const struct stand_in *stand_in, const struct linear *linear) {
    return (struct weights){stand_in->rounding, linear->stored.weights.rows,
                            .columns = linear->stored.weights.columns};
}

static void plan_block(struct sampling_weights *weights, const struct block *block,
                       struct rollout_precision precision) {
    static const enum format formats[] = {[ROLLOUT_FULL] = FORMAT_F32,
                                          [ROLLOUT_FP8] = FORMAT_FP8_TILED,
                                          [ROLLOUT_NVFP4] = FORMAT_NVFP4};
    const struct rounding rounding = {.format = formats[precision.format]};
    const struct fp8_training *fp8 = &weights->parameters->fp8;
    for (size_t i = 0; i < block->linear_count; i++) {
        const struct linear *linear = &block->linears[i];
        struct stand_in *stand_in = &weights->stand_ins[linear->index];
        bool is_narrow = precision.format != ROLLOUT_FULL &&
                         is_inner_linear(weights->model, block, linear, precision.first_layers,
                                         precision.last_layers) &&
                         linear->stored.weights.columns % rounding_multiple(rounding) == 0;
        stand_in->has_weights =
            is_narrow || (fp8->settings.alone && fp8->layers[linear->index].caster);
        if (!stand_in->has_weights)
            continue;
        if (is_narrow)
            stand_in->rounding = rounding;
        if (is_narrow && precision.format == ROLLOUT_FP8)
            stand_in->cast = &weights->input_scheme;
        struct weights shape = shape_of(stand_in, linear);
        weights->packed_count += is_narrow;
        weights->bytes += weights_bytes(&shape);
        weights->most_codes = size_max(weights->most_codes, linear_weight_count(linear));
        weights->most_scale_bytes =
            size_max(weights->most_scale_bytes, weights_scale_bytes(&shape));
        weights->most_rows = size_max(weights->most_rows, shape.rows);
    }
}

pare_status sampling_weights_open(struct sampling_weights *weights, struct parameters *parameters,
                                  struct rollout_precision precision) {
    const struct model *model = parameters->model;
    if (precision.format != ROLLOUT_FULL && model_is_quantized(model))
        return fail(PARE_BAD_OPTION,
                    "rollout is for dense models; %s is quantized, and samples in its own format",
                    model->checkpoint.name);
    *weights = (struct sampling_weights){parameters, model, model->backend,
                                         .linear_count = model_whole(model)->linear_count};
    /* Scales are FP32, as servers have them, or those of a blockwise trainer: then the two agree.
     */
    const struct fp8_caster *caster =
        &(parameters->source ? parameters->source : parameters)->fp8.caster;
    weights->input_scheme = (struct fp8_scheme){
        1, FP8_LARGEST_TILE, .powers_of_two = caster->square_weights && caster->powers_of_two};
    TRY(ALLOC(weights->stand_ins, weights->linear_count));
    for (size_t i = 0; i < model->block_count; i++)
        plan_block(weights, model->blocks[i], precision);
    if (precision.format != ROLLOUT_FULL && !weights->packed_count)
        return fail(PARE_BAD_OPTION, "no layer of %s is left for the rollouts' format, or fits it",
                    model->checkpoint.name);
    return PARE_OK;
}

void sampling_weights_close(struct sampling_weights *weights) {
    if (!weights->stand_ins)
        return;
    for (size_t i = 0; i < weights->linear_count; i++)
        RUN(weights->backend, release_matrix, weights->stand_ins[i].matrix);
    RUN(weights->backend, release, weights->tile_steps);
    mem_free(weights->tile_of_row);
    RUN(weights->backend, release, weights->codes);
    RUN(weights->backend, release, weights->block_scales);
    mem_free(weights->stand_ins);
    *weights = (struct sampling_weights){0};
}

/* By the trainer's rule. A matrix has the steps of its tiles again for each row. */
static pare_status encode_fp8(const struct sampling_weights *weights, const struct weights *shape,
                              const float *values) {
    struct backend *backend = weights->model->backend;
    struct fp8_tensor tensor = {weights->input_scheme, shape->rows, shape->columns, weights->codes,
                                weights->tile_steps};
    tensor.scheme.tile_rows = FP8_LARGEST_TILE;
    TRY(RUN(backend, cast, &(struct cast){tensor, .values = values}));
    return RUN(backend, copy_rows,
               &(struct row_copy){(float *)weights->block_scales, tensor.steps, NULL,
                                  weights->tile_of_row, shape->rows,
                                  divide_up(shape->columns, FP8_LARGEST_TILE)});
}

static pare_status encode_nvfp4(const struct sampling_weights *weights, const struct linear *linear,
                                struct weights *shape, const float *values) {
    struct backend *backend = weights->model->backend;
    float amax = 0;
    TRY(RUN(backend, raise_amax, &amax, values, shape->rows * shape->columns));
    if (cutter_of(&linear->stored))
        TRY(ranks_max(weights->model->mesh->tensor, &amax, 1));
    shape->rounding = rounding_for_amax(shape->rounding, amax);
    return RUN(backend, encode, weights->codes,
               &(struct scaled_values){values, weights->block_scales, shape->rows, shape->columns,
                                       shape->rounding});
}

static pare_status pack(const struct sampling_weights *weights, const struct linear *linear,
                        const float *values) {
    struct stand_in *stand_in = &weights->stand_ins[linear->index];
    struct weights packed = shape_of(stand_in, linear);
    packed.codes = (const uint8_t *)values;
    if (!format_is_dense(packed.rounding.format)) {
        TRY(stand_in->cast ? encode_fp8(weights, &packed, values)
                           : encode_nvfp4(weights, linear, &packed, values));
        packed.codes = weights->codes;
        packed.block_scales = weights->block_scales;
    }
    return RUN(weights->model->backend, update_matrix, &stand_in->matrix, &packed);
}

static pare_status take_room(struct sampling_weights *weights) {
    struct backend *backend = weights->model->backend;
    TRY(ALLOC(weights->tile_of_row, weights->most_rows));
    for (size_t row = 0; row < weights->most_rows; row++)
        weights->tile_of_row[row] = (uint32_t)(row / FP8_LARGEST_TILE);
    TRY(DEVICE_ALLOC(backend, weights->tile_steps, weights->most_scale_bytes / sizeof(float)));
    TRY(DEVICE_ALLOC(backend, weights->block_scales, weights->most_scale_bytes));
    return DEVICE_ALLOC(backend, weights->codes, weights->most_codes);
}

static pare_status pack_frozen(const struct sampling_weights *weights) {
    const struct model *model = weights->model;
    float *values;
    TRY(DEVICE_ALLOC(model->backend, values, weights->most_codes));
    pare_status status = PARE_OK;
    for (size_t i = 0; status == PARE_OK && i < model->linear_count; i++) {
        const struct linear *linear = model->linears[i];
        if (!weights->stand_ins[linear->index].has_weights || linear->gradient)
            continue;
        status = upload_layer(model->backend, values, &linear->stored);
        if (status == PARE_OK)
            status = pack(weights, linear, values);
    }
    RUN(model->backend, release, values);
    return status;
}

pare_status sampling_weights_refresh(struct sampling_weights *weights) {
    struct parameters *parameters = weights->parameters;
    if (!weights->tile_of_row) {
        TRY(take_room(weights));
        TRY(pack_frozen(weights));
    }
    for (size_t i = 0; i < parameters->whole->count; i++) {
        const struct parameter *parameter = parameters_find(parameters, i);
        if (parameters->source)
            TRY(parameters_reflect(parameters, i));
        if (!parameter || parameter->kind != PARAMETER_WEIGHTS ||
            !weights->stand_ins[parameter->linear->index].has_weights)
            continue;
        TRY(parameter_gather(parameters, parameter));
        TRY(pack(weights, parameter->linear, parameter->values));
    }
    return PARE_OK;
}

void sampling_weights_swap(const struct sampling_weights *weights) {
    const struct model *model = weights->model;
    for (size_t i = 0; i < model->linear_count; i++) {
        struct linear *linear = model->linears[i];
        struct stand_in *stand_in = &weights->stand_ins[linear->index], before = *stand_in;
        stand_in->fp8 = linear->fp8;
        linear->fp8 = before.fp8;
        if (!stand_in->has_weights)
            continue;
        stand_in->matrix = linear->matrix;
        stand_in->cast = linear->cast;
        linear->matrix = before.matrix;
        linear->cast = before.cast;
    }
}
