#include "quant/plan.h"

size_t group_size(const struct model *model, size_t first) {
    size_t count = 1;
    while (first + count < model->linear_count && model->linears[first + count]->group == first)
        count++;
    return count;
}

const struct stored_linear *plan_source(const struct plan *plan, size_t layer) {
    const struct model *model = plan->model;
    return layer < model->linear_count ? &model->linears[layer]->stored : &model->embedding;
}

struct stored_linear plan_layer_as(const struct plan *plan, const struct scheme *scheme,
                                   size_t layer) {
    struct stored_linear target = *plan_source(plan, layer);
    enum format dense = model_dense_format(plan->model);
    target.input = scheme && target.role != ROLE_EMBEDDING ? scheme->input : (struct rounding){0};
    target.cache = plan->layers[layer].cache;
    if (!scheme && !is_quantized(&target))
        return target;
    struct rounding rounding = scheme ? scheme->weights : (struct rounding){.format = dense};
    rounding.step_type = plan->formats->is_for_gguf ? FORMAT_F16 : dense;
    if (rounding.group && plan->options->group_size)
        rounding.group = plan->options->group_size;
    target.weights =
        (struct weights){rounding, target.weights.rows, target.weights.columns, NULL, NULL};
    target.packing = NULL;
    return target;
}

void plan_assign(struct plan *plan, size_t layer, const struct scheme *scheme) {
    plan->layers[layer] = plan_layer_as(plan, plan->options->no_rounding ? NULL : scheme, layer);
    plan->fates[layer] = (struct layer_fate){.scheme = scheme, .selected = scheme};
}

/* A layer that cannot be read is reported when it is copied. */
static bool has_negative_step(const struct stored_linear *layer) {
    const struct weights *shape = &layer->weights;
    const struct format_traits *format = format_traits(shape->rounding.format);
    struct held_rows held = {0};
    bool found = false;
    for (size_t row = 0; format->signed_steps && !found && row < shape->rows &&
                         stored_linear_read(&held, layer, row, 1) == PARE_OK;
         row++)
        for (size_t i = 0; i < rounding_groups(shape->rounding, shape->columns); i++)
            found |= row_grid(format, 1, held.weights.block_scales, i).step < 0;
    held_rows_free(&held);
    return found;
}

/* Runtimes keep one scale for a group, so a source with several is rounded again. */
static void find_kept(struct plan *plan, size_t first, size_t count) {
    const struct stored_linear *lead = plan_source(plan, first);
    bool weights = plan->fates[first].selected && !plan->options->no_rounding, input = weights;
    for (size_t i = first; i < first + count; i++) {
        const struct stored_linear *source = plan_source(plan, i), *target = &plan->layers[i];
        weights &= rounding_alike(source->weights.rounding, target->weights.rounding) &&
                   source->weights.rounding.scale == lead->weights.rounding.scale;
        /* Kernels that multiply in eight bits take a step to be positive. */
        weights = weights && (format_is_dense(target->input.format) || !has_negative_step(source));
        input &= rounding_alike(source->input, target->input) &&
                 source->input.scale == lead->input.scale;
    }
    for (size_t i = first; i < first + count; i++) {
        const struct stored_linear *source = plan_source(plan, i);
        struct layer_fate *fate = &plan->fates[i];
        fate->kept = weights;
        fate->input_kept = input && (weights || !method_folds(plan->method));
        fate->rewritten = !weights && (fate->selected || is_quantized(source));
        if (weights) {
            plan->layers[i].weights = source->weights;
            plan->layers[i].packing = source->packing;
        }
        if (fate->input_kept)
            plan->layers[i].input = source->input;
    }
}

void plan_settle(struct plan *plan) {
    const struct model *model = plan->model;
    for (size_t i = 0; i < model_layer_count(model); i += group_size(model, i))
        find_kept(plan, i, group_size(model, i));
    for (size_t i = 0; i < model->block_count; i++)
        for (size_t j = 0; j < model->blocks[i]->junction_count; j++) {
            const struct junction *junction = &model->blocks[i]->junctions[j];
            if (plan_folds(plan, junction) && junction->source)
                plan->fates[junction->source->index].rewritten = true;
            if (plan_folds(plan, junction) && junction->gate)
                plan->fates[junction->gate->index].rewritten = true;
        }
    if (model->tied && !plan->unties)
        plan->fates[model->linear_count - 1].rewritten = false;
}

void plan_tie(struct plan *plan) {
    struct stored_linear *head = &plan->layers[plan->model->linear_count - 1];
    if (plan->model->tied && !plan->unties) {
        head->weights = head[1].weights;
        head->packing = head[1].packing;
    }
}

static bool is_rounded_here(const struct plan *plan, const struct linear *linear) {
    return plan->fates[linear->index].selected && !plan->fates[linear->index].kept;
}

bool plan_folds(const struct plan *plan, const struct junction *junction) {
    const struct linear *source = junction->source;
    /* Scaled values would need another range in the cache. */
    bool is_fixed = source && (plan->fates[source->index].kept ||
                               (!format_is_dense(plan->layers[source->index].cache.format) &&
                                !plan->formats->cache_is_calibrated));
    return method_folds(plan->method) && is_rounded_here(plan, junction->readers) && !is_fixed;
}

bool plan_changes_vectors(const struct plan *plan, const struct block *block) {
    for (size_t i = 0; i < block->junction_count; i++)
        if (plan_folds(plan, &block->junctions[i]) ||
            (plan->method->tunes && is_rounded_here(plan, block->junctions[i].readers)))
            return true;
    return false;
}

bool plan_observes(const struct plan *plan, const struct block *block) {
    for (size_t i = 0; i < block->linear_count; i++) {
        const struct linear *linear = &block->linears[i];
        const struct stored_linear *target = &plan->layers[linear->index];
        if ((is_rounded_here(plan, linear) && method_needs_data(plan->method)) ||
            (format_has_scale(target->input.format) && !plan->fates[linear->index].input_kept) ||
            (!format_is_dense(target->cache.format) && plan->formats->cache_is_calibrated))
            return true;
    }
    return false;
}

bool plan_needs_data(const struct plan *plan) {
    for (size_t i = 0; i < plan->model->block_count; i++)
        if (plan_observes(plan, plan->model->blocks[i]))
            return true;
    return plan_observes(plan, plan->model->head);
}

void plan_free(struct plan *plan) {
    mem_free(plan->layers);
    mem_free(plan->fates);
}
