#include "rl/sampling_weights.h"

struct stand_in {
    bool has_weights; /* otherwise the linear's own matrix serves */
    bool is_packed;
    /* Weights are either in FP8, or a matrix in NVFP4 or in full precision. */
    struct fp8_layer layer;
    struct rounding rounding;
    /* What the linear is to point to. */
    struct matrix *matrix;
    struct fp8_layer *fp8;
};

static struct weights shape_of(const struct stand_in *stand_in, const struct linear *linear) {
    return (struct weights){stand_in->rounding, linear->stored.weights.rows,
                            .columns = linear->stored.weights.columns};
}

static void plan_block(struct sampling_weights *weights, const struct block *block,
                       struct rollout_precision precision) {
    static const enum format formats[] = {
        [ROLLOUT_FULL] = FORMAT_F32, [ROLLOUT_FP8] = FORMAT_FP8, [ROLLOUT_NVFP4] = FORMAT_NVFP4};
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
        if (is_narrow && precision.format == ROLLOUT_FP8) {
            stand_in->layer.caster = &weights->caster;
            stand_in->fp8 = &stand_in->layer;
        }
        struct weights shape = shape_of(stand_in, linear);
        weights->packed_count += is_narrow;
        weights->bytes += weights_bytes(&shape);
        weights->largest = size_max(weights->largest, linear_weight_count(linear));
    }
}

pare_status sampling_weights_open(struct sampling_weights *weights,
                                  const struct parameters *parameters,
                                  struct rollout_precision precision) {
    const struct model *model = parameters->model;
    if (precision.format != ROLLOUT_FULL && model_is_quantized(model))
        return fail(PARE_BAD_OPTION,
                    "rollout is for dense models; %s is quantized, and samples in its own format",
                    model->checkpoint.name);
    *weights = (struct sampling_weights){parameters, .model = model};
    /* With the scales of a blockwise trainer, the two agree to the bit. */
    weights->caster = fp8_caster_for(&(struct fp8_settings){
        .recipe = FP8_BLOCKWISE, .float_scales = parameters->fp8.settings.float_scales});
    TRY(ALLOC(weights->stand_ins, model->linear_count));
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
    const struct model *model = weights->model;
    for (size_t i = 0; i < model->linear_count; i++) {
        RUN(model->backend, release_matrix, weights->stand_ins[i].matrix);
        fp8_release_weights(&weights->stand_ins[i].layer, model->backend);
    }
    fp8_caster_close(&weights->caster, model->backend);
    RUN(model->backend, release, weights->codes);
    RUN(model->backend, release, weights->block_scales);
    mem_free(weights->stand_ins);
    *weights = (struct sampling_weights){0};
}

static pare_status pack(const struct sampling_weights *weights, const struct linear *linear,
                        const float *values) {
    struct backend *backend = weights->model->backend;
    struct stand_in *stand_in = &weights->stand_ins[linear->index];
    struct weights packed = shape_of(stand_in, linear);
    packed.codes = (const uint8_t *)values;
    stand_in->is_packed = true;
    if (stand_in->fp8)
        return fp8_pack_weights(stand_in->fp8, backend, values, packed.rows, packed.columns,
                                weights->codes);
    if (!format_is_dense(packed.rounding.format)) {
        float amax = 0;
        TRY(RUN(backend, raise_amax, &amax, values, linear_weight_count(linear)));
        packed.rounding = rounding_for_amax(packed.rounding, amax);
        TRY(RUN(backend, encode, weights->codes,
                &(struct scaled_values){values, weights->block_scales, packed.rows, packed.columns,
                                        packed.rounding}));
        packed.codes = weights->codes;
        packed.block_scales = weights->block_scales;
    }
    return RUN(backend, update_matrix, &stand_in->matrix, &packed);
}

static pare_status pack_frozen(const struct sampling_weights *weights,
                               const struct linear *linear) {
    struct backend *backend = weights->model->backend;
    float *values;
    TRY(DEVICE_ALLOC(backend, values, linear_weight_count(linear)));
    pare_status status = upload_layer(backend, values, &linear->stored);
    if (status == PARE_OK)
        status = pack(weights, linear, values);
    RUN(backend, release, values);
    return status;
}

pare_status sampling_weights_refresh(struct sampling_weights *weights) {
    const struct parameters *parameters = weights->parameters;
    const struct model *model = parameters->model;
    if (!weights->codes) {
        TRY(DEVICE_ALLOC(model->backend, weights->codes, weights->largest));
        TRY(DEVICE_ALLOC(model->backend, weights->block_scales, weights->largest / NVFP4_BLOCK));
    }
    for (size_t i = 0; i < parameters->count; i++) {
        const struct parameter *parameter = &parameters->items[i];
        if (parameter->kind == PARAMETER_WEIGHTS &&
            weights->stand_ins[parameter->linear->index].has_weights)
            TRY(pack(weights, parameter->linear, parameter->values));
    }
    for (size_t i = 0; i < model->linear_count; i++)
        if (weights->stand_ins[i].has_weights && !weights->stand_ins[i].is_packed)
            TRY(pack_frozen(weights, model->linears[i]));
    return PARE_OK;
}

void sampling_weights_swap(const struct sampling_weights *weights) {
    const struct model *model = weights->model;
    for (size_t i = 0; i < model->linear_count; i++) {
        struct linear *linear = model->linears[i];
        struct stand_in *stand_in = &weights->stand_ins[i], before = *stand_in;
        stand_in->fp8 = linear->fp8;
        linear->fp8 = before.fp8;
        if (!stand_in->has_weights)
            continue;
        stand_in->matrix = linear->matrix;
        linear->matrix = before.matrix;
    }
}
