/* Which of a model's tensors are trained. */
#include <string.h>

#include "base/glob.h"
#include "train/placement.h"

static pare_status add(struct parameters *parameters, struct parameter parameter) {
    TRY(ARENA_PRINTF(&parameters->arena, parameter.name, "%s.%s", parameter.module,
                     parameter.part));
    TRY(RESERVE(parameters->items, parameters->capacity, parameters->count + 1));
    parameters->items[parameters->count++] = parameter;
    return PARE_OK;
}

static pare_status add_vector(struct parameters *parameters, enum parameter_kind kind,
                              struct vector *vector) {
    if (!vector->module || vector->is_never_trained)
        return PARE_OK;
    return add(parameters, (struct parameter){.kind = kind,
                                              .module = vector->module,
                                              .part = vector->part,
                                              .rows = vector->stored.rows,
                                              .columns = vector->stored.columns,
                                              .vector = vector});
}

static pare_status add_weights(struct parameters *parameters, struct linear *linear,
                               bool learn_scales) {
    const struct weights *weights = &linear->stored.weights;
    size_t blocks = weights->rounding.format == FORMAT_NVFP4 ? weights->columns / NVFP4_BLOCK : 0;
    struct parameter parameter = {.kind = PARAMETER_WEIGHTS,
                                  .module = linear->stored.module,
                                  .part = "weight",
                                  .rows = weights->rows,
                                  .columns = weights->columns,
                                  .linear = linear};
    TRY(add(parameters, parameter));
    if (!learn_scales || !blocks)
        return PARE_OK;
    parameter.kind = PARAMETER_LOG_SCALES;
    parameter.part = "weight_scale";
    parameter.columns = blocks;
    return add(parameters, parameter);
}

static pare_status add_block(struct parameters *parameters, struct block *block,
                             bool learn_scales) {
    const struct model *model = parameters->model;
    for (size_t i = 0; i < block->vector_count; i++)
        TRY(add_vector(parameters, PARAMETER_VECTOR, &block->vectors[i]));
    for (size_t i = 0; i < block->linear_count; i++) {
        struct linear *linear = &block->linears[i];
        if (block != model->head || !model->tied)
            TRY(add_weights(parameters, linear, learn_scales));
        TRY(add_vector(parameters, PARAMETER_VECTOR, &linear->bias));
        TRY(add_vector(parameters, PARAMETER_FACTOR, &linear->adapter.down));
        TRY(add_vector(parameters, PARAMETER_FACTOR, &linear->adapter.up));
    }
    return PARE_OK;
}

/* A quantized embedding stays as it is, and so does a head that is tied to it. */
static pare_status add_embedding(struct parameters *parameters) {
    const struct model *model = parameters->model;
    if (is_quantized(&model->embedding))
        return PARE_OK;
    return add(parameters, (struct parameter){.kind = PARAMETER_EMBEDDING,
                                              .module = model->embedding.module,
                                              .part = "weight",
                                              .rows = model->vocabulary,
                                              .columns = model->width,
                                              .linear = model->tied ? model->head->linears : NULL});
}

static pare_status list_all(struct parameters *parameters, bool learn_scales) {
    const struct model *model = parameters->model;
    TRY(add_embedding(parameters));
    if (parameters->count)
        parameters->items->block = model->block_count;
    for (size_t i = 0; i <= model->block_count; i++) {
        size_t first = parameters->count;
        TRY(add_block(parameters, i < model->block_count ? model->blocks[i] : model->head,
                      learn_scales));
        while (first < parameters->count)
            parameters->items[first++].block = i;
    }
    return PARE_OK;
}

/* As in PEFT, the last part of a name stands for all that end in it. */
static bool names_module(pare_names patterns, const char *module) {
    const char *dot = strrchr(module, '.');
    return matches_any(patterns, module) || (dot && matches_any(patterns, dot + 1));
}

/* PEFT loads no adapter on a routed expert or on Mamba's last linear, so they get none unasked. */
static bool is_target(pare_names targets, const struct stored_linear *layer) {
    return targets.count ? names_module(targets, layer->module)
                         : !is_expert(layer) && !strstr(layer->module, ".mixer.out_proj");
}

static pare_status add_adapters(struct parameters *parameters, const struct selection *selection) {
    struct model *model = parameters->model;
    size_t candidates = model->linear_count - 1;
    for (size_t p = 0; p < selection->lora_targets.count; p++) {
        pare_names one = {&selection->lora_targets.items[p], 1};
        size_t i = 0;
        while (i < candidates && !is_target(one, &model->linears[i]->stored))
            i++;
        if (i == candidates)
            return fail(PARE_BAD_OPTION,
                        "the lora-targets pattern '%s' matches no layer before the head; give the "
                        "flag once "
                        "for each, with names such as %s",
                        *one.items, model->linears[0]->stored.module);
    }
    parameters->lora = selection->lora;
    parameters->made_adapters = true;
    for (size_t i = 0; i < candidates; i++)
        if (is_target(selection->lora_targets, &model->linears[i]->stored))
            TRY(model_add_adapter(model, model->linears[i], selection->lora));
    return PARE_OK;
}

/* A pattern may name a tensor or its module. A tied embedding also goes by the head's name. */
static bool is_named(pare_names patterns, const struct parameter *parameter) {
    char alias[PATH_MAX];
    if (matches_any(patterns, parameter->name) || names_module(patterns, parameter->module))
        return true;
    if (parameter->kind != PARAMETER_EMBEDDING || !parameter->linear)
        return false;
    const char *head = parameter->linear->stored.module;
    return matches_any(patterns, head) ||
           (path_format(alias, "%s.weight", head) == PARE_OK && matches_any(patterns, alias));
}

static bool names_any(const struct parameters *parameters, pare_names patterns) {
    for (size_t i = 0; i < parameters->count; i++)
        if (is_named(patterns, &parameters->items[i]))
            return true;
    return false;
}

static bool names_quantized_embedding(const struct model *model, pare_names patterns) {
    char name[PATH_MAX];
    return is_quantized(&model->embedding) &&
           path_format(name, "%s.weight", model->embedding.module) == PARE_OK &&
           is_named(patterns,
                    &(struct parameter){.kind = PARAMETER_EMBEDDING,
                                        .name = name,
                                        .module = model->embedding.module,
                                        .linear = model->tied ? model->head->linears : NULL});
}

static pare_status check_patterns(const struct parameters *parameters, pare_names patterns,
                                  bool freezes) {
    const struct parameter *first_norm =
        &parameters->items[is_quantized(&parameters->model->embedding) ? 0 : 1];
    for (size_t p = 0; p < patterns.count; p++) {
        pare_names one = {&patterns.items[p], 1};
        if (names_any(parameters, one))
            continue;
        if (!names_quantized_embedding(parameters->model, one))
            return fail(PARE_BAD_OPTION,
                        "the %s pattern '%s' matches no tensor; it must match whole names, as "
                        "'*norm*' matches %s",
                        freezes ? "frozen" : "trainable", *one.items, first_norm->name);
        if (!freezes)
            return fail(
                PARE_BAD_OPTION,
                "the trainable pattern '%s' names only a quantized embedding, which stays as it is",
                *one.items);
    }
    return PARE_OK;
}

static bool is_trained(const struct parameters *parameters, const struct selection *selection,
                       const struct parameter *parameter) {
    if (is_named(selection->frozen, parameter))
        return false;
    if (parameter->kind == PARAMETER_FACTOR)
        return true;
    /* Scales come right after their weights, and go with them. */
    bool is_scale = parameter->kind == PARAMETER_LOG_SCALES;
    if (selection->trainable.count)
        return is_named(selection->trainable, parameter) ||
               (is_scale && is_named(selection->trainable, parameter - 1));
    if (is_scale)
        return true;
    if (parameter->vector && parameter->vector->is_router && !selection->trains_routers)
        return false;
    bool per_token = parameter->kind == PARAMETER_EMBEDDING ||
                     parameter->linear == parameters->model->head->linears;
    return !parameters->lora.rank && !(selection->spares_vocabulary && per_token);
}

/* A frozen factor stays listed, since a new one has its values nowhere else. */
static void drop_frozen(struct parameters *parameters, const struct selection *selection) {
    struct parameter *items = parameters->items;
    for (size_t i = 0; i < parameters->count; i++)
        items[i].frozen = !is_trained(parameters, selection, &items[i]);
    size_t kept = 0;
    for (size_t i = 0; i < parameters->count; i++) {
        items[i].has_log_scales = i + 1 < parameters->count &&
                                  items[i + 1].kind == PARAMETER_LOG_SCALES && !items[i + 1].frozen;
        parameters->trained += items[i].frozen ? 0 : parameter_count(&items[i]);
        if (!items[i].frozen || items[i].has_log_scales || items[i].kind == PARAMETER_FACTOR)
            items[kept++] = items[i];
    }
    parameters->count = kept;
    for (size_t i = 0; i < kept; i++) {
        items[i].index = i;
        items[i].excerpt = excerpt_of_all(parameter_count(&items[i]));
        items[i].holders = parameters->mesh->world;
    }
}

static bool has_kind(const struct parameters *parameters, enum parameter_kind kind) {
    for (size_t i = 0; i < parameters->count; i++)
        if (parameters->items[i].kind == kind)
            return true;
    return false;
}

pare_status parameters_select(struct parameters *parameters, struct model *model,
                              const struct selection *selection) {
    *parameters = (struct parameters){
        .model = model, .lora = model->peft.shape, .whole = parameters, .mesh = selection->mesh};
    if (selection->lora.rank && model_has_adapter(model))
        return fail(PARE_BAD_OPTION,
                    "%s is an adapter already; leave out lora-rank to train it further",
                    model->peft.folder);
    if (selection->trains_routers && !model_has_experts(model))
        return fail(PARE_BAD_OPTION, "balance-weight is for experts, and %s has none",
                    model->checkpoint.name);
    if (selection->lora.rank)
        TRY(add_adapters(parameters, selection));
    TRY(list_all(parameters, selection->learn_scales));
    if (selection->learn_scales && !has_kind(parameters, PARAMETER_LOG_SCALES))
        return fail(PARE_BAD_OPTION,
                    "learn-scales needs weights in NVFP4 with blocks of 16, and %s has none",
                    model->checkpoint.name);
    TRY(check_patterns(parameters, selection->trainable, false));
    TRY(check_patterns(parameters, selection->frozen, true));
    drop_frozen(parameters, selection);
    if (!parameters->trained)
        return fail(PARE_BAD_OPTION, "the patterns leave nothing to train");
    place_slices(parameters);
    return PARE_OK;
}
