#include "model/mesh_rules.h"

#include <stdio.h>

#include "base/report.h"
#include "model/narrowing.h"

/* What a rank's share of a row must be a multiple of, so that it has its grids to itself. A
 * weight's only grid is fixed, and can be copied; an input's would have to be agreed on. */
static size_t grid_multiple(struct rounding rounding, size_t columns, bool is_fixed) {
    if (!format_traits(rounding.format)->grids ||
        (is_fixed && rounding_groups(rounding, columns) == 1))
        return rounding_multiple(rounding);
    return size_max(rounding_multiple(rounding), rounding_group(rounding, columns));
}

static pare_status check_grids(const struct mesh_demand *demand, const struct stored_linear *linear,
                               const char *what, size_t columns, size_t multiple) {
    if (demand->shape.tensor == 1 || columns / demand->shape.tensor % multiple == 0)
        return PARE_OK;
    return fail(PARE_BAD_OPTION,
                "%s must leave whole quantization blocks: %s has %zu %s in blocks "
                "of %zu",
                demand->tensor_option, linear->module, columns, what, multiple);
}

static pare_status check_tensor_axis(const struct mesh_demand *demand, const struct block *block) {
    const struct stored_linear *writer = &block_writer(block)->stored;
    const size_t inner = writer->weights.columns;
    if (block->axes->size % demand->shape.tensor)
        return fail(PARE_BAD_OPTION, "%s must divide %s, which is %zu in %s", demand->tensor_option,
                    block->axes->key, block->axes->size, block->name);
    TRY(check_grids(demand, writer, "inputs", inner,
                    grid_multiple(writer->weights.rounding, inner, true)));
    TRY(check_grids(demand, writer, "inputs", inner, grid_multiple(writer->input, inner, false)));
    for (size_t i = 0; i < block->linear_count; i++) {
        const struct stored_linear *linear = &block->linears[i].stored;
        const size_t outputs = linear->weights.rows;
        if (demand->block && linear->role != ROLE_DELICATE)
            TRY(linear == writer ? check_grids(demand, linear, "inputs", inner, demand->block)
                                 : check_grids(demand, linear, "outputs", outputs, demand->block));
        TRY(check_grids(demand, linear, "cached outputs", outputs,
                        grid_multiple(linear->cache, outputs, false)));
    }
    return PARE_OK;
}

/* For a block that mixes tokens. Its heads come in groups that share their keys. */
static pare_status check_context_axis(struct mesh_shape shape, const struct block *block) {
    const size_t groups = block->axes->size / shape.tensor, heads = groups * block->axes[1].size;
    if (heads % shape.context)
        return fail(PARE_BAD_OPTION, "tp times cp must divide %s, which is %zu in %s",
                    block->axes[1].key, axis_units(block, 1), block->name);
    if (groups % shape.context && shape.context % groups)
        return fail(PARE_BAD_OPTION,
                    "tp times cp must be a divisor or a multiple of %s, which is %zu in %s",
                    block->axes->key, block->axes->size, block->name);
    return PARE_OK;
}

static const struct block *undivided_experts(const struct model *model, size_t ranks) {
    for (size_t i = 0; i < model->block_count; i++)
        if (model->blocks[i]->part_count && axis_units(model->blocks[i], 0) % ranks)
            return model->blocks[i];
    return NULL;
}

bool experts_divide(const struct model *model, size_t ranks) {
    return !undivided_experts(model, ranks);
}

static pare_status check_model(const struct mesh_demand *demand, const struct model *model) {
    const struct block *mixture = undivided_experts(model, demand->shape.experts);
    if (mixture)
        return fail(PARE_BAD_OPTION, "ep must divide the %zu experts of %s", axis_units(mixture, 0),
                    mixture->name);
    if (demand->shape.pipeline > model->layers)
        return fail(PARE_BAD_OPTION, "pp cannot be more than the %zu layers", model->layers);
    for (size_t i = 0; i < model->block_count; i++) {
        const struct block *block = model->blocks[i];
        if (!block->part_count)
            TRY(check_tensor_axis(demand, block));
        if (block->cache_floats || block->state_floats)
            TRY(check_context_axis(demand->shape, block));
    }
    return PARE_OK;
}

static pare_status check(const struct mesh_demand *demand) {
    const struct mesh_shape shape = demand->shape;
    if (shape.experts > 1 && !model_has_experts(demand->model))
        return fail(PARE_BAD_OPTION, "ep is for experts, and the model has none");
    if (demand->ranks % mesh_model_ranks(shape))
        return fail(PARE_BAD_OPTION, "%s%s is %zu, and must divide the job's %zu rank%s",
                    demand->tensor_option,
                    shape.context * shape.pipeline > 1 ? " times cp times pp" : "",
                    mesh_model_ranks(shape), COUNTED(demand->ranks));
    if (demand->ranks / shape.pipeline % shape.experts)
        return fail(PARE_BAD_OPTION, "ep must divide the %zu rank%s of a pipeline stage",
                    COUNTED(demand->ranks / shape.pipeline));
    TRY(check_model(demand, demand->model));
    return demand->teacher ? error_within(check_model(demand, demand->teacher), "the teacher")
                           : PARE_OK;
}

/* Each axis in turn gets as near to its wish as those before it allow. */
static struct mesh_shape nearest_shape(struct mesh_demand demand) {
    const struct mesh_shape wish = demand.shape;
    const size_t wishes[] = {wish.tensor, wish.context, wish.pipeline, wish.experts};
    struct mesh_shape *shape = &demand.shape;
    size_t *const axes[] = {&shape->tensor, &shape->context, &shape->pipeline, &shape->experts};
    *shape = (struct mesh_shape){1, 1, 1, 1};
    for (size_t i = 0; i < COUNT_OF(axes); i++)
        for (*axes[i] = size_min(wishes[i], demand.ranks);
             *axes[i] > 1 && check(&demand) != PARE_OK;)
            --*axes[i];
    return *shape;
}

pare_status mesh_check(struct mesh_demand demand) {
    if (check(&demand) == PARE_OK)
        return PARE_OK;
    char rule[512], others[96] = "";
    snprintf(rule, sizeof rule, "%s", pare_error_message());
    const struct mesh_shape wish = demand.shape, near = nearest_shape(demand);
    if (wish.context * wish.pipeline * wish.experts > 1)
        snprintf(others, sizeof others, " --cp %zu --pp %zu --ep %zu", near.context, near.pipeline,
                 near.experts);
    return fail(PARE_BAD_OPTION, "%s; on %zu rank%s, --%s %zu%s works%s", rule,
                COUNTED(demand.ranks), demand.tensor_option, near.tensor, others,
                demand.ranks == 1 ? ", and mpirun -n N starts more" : "");
}
