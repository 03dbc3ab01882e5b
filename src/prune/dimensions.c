#include "prune/dimensions.h"

#include "model/family.h"

pare_status check_width(const struct model *model, size_t width) {
    if (!width || width > model->width)
        return fail(PARE_BAD_OPTION, "hidden_size is %zu, but must be from 1 to the source's %zu",
                    width, model->width);
    if (width < model->width && model_is_multimodal(model))
        return fail(PARE_UNSUPPORTED,
                    "%s is multimodal, and its other parts need the hidden_size that it has",
                    model->checkpoint.name);
    return PARE_OK;
}

const struct dimension *dimension_of_axis(const struct dimensions *dimensions,
                                          const struct block *block, size_t axis) {
    for (const struct dimension *at = dimensions->items; at < dimensions->items + dimensions->count;
         at++)
        if (at->kind == block->kind && at->index == axis)
            return at;
    return NULL;
}

pare_status dimension_named(const struct dimension **found, const struct dimensions *dimensions,
                            const char *name, const char *other_keys) {
    struct name_list known = {0};
    for (*found = dimensions->items; *found < dimensions->items + dimensions->count; ++*found) {
        if (strcmp(name, (*found)->axis.key) == 0 || strcmp(name, (*found)->axis.alias) == 0)
            return PARE_OK;
        name_list_add(&known, (*found)->axis.key);
    }
    return fail(PARE_BAD_OPTION, "this model has no size '%.80s'; it has %s%s", name, known.text,
                other_keys);
}

static void add_axes(struct dimensions *dimensions, const struct block *block) {
    for (size_t i = 0; i < block->axis_count; i++) {
        const struct dimension *known = dimension_of_axis(dimensions, block, i);
        size_t at = known ? (size_t)(known - dimensions->items) : dimensions->count++;
        if (!known || known->axis.size < block->axes[i].size)
            dimensions->items[at] = (struct dimension){block->axes[i], block->kind, i,
                                                       .is_channels = !block->axes[i].step};
    }
}

pare_status dimensions_of(struct dimensions *dimensions, const struct model *model,
                          pare_names keep) {
    *dimensions = (struct dimensions){
        {[WIDTH] = {{"hidden_size", "hidden_size", model->width, .runs = 1},
                    .is_channels = true,
                    .is_kept = model_is_multimodal(model)},
         [DEPTH] = {.axis = {"num_hidden_layers", "num_layers", model->layers, 1, .step = 1}}},
        2};
    for (size_t i = 0; i < model->block_count; i++)
        add_axes(dimensions, model->blocks[i]);
    for (size_t i = 0; i < keep.count; i++) {
        const struct dimension *kept;
        TRY(error_within(dimension_named(&kept, dimensions, keep.items[i], ""), "keep"));
        /* A unit that goes takes along those within it, which counts where a key counts them all.
         */
        for (struct dimension *at = dimensions->items; at <= kept; at++)
            at->is_kept |=
                at == kept || (at->kind && at->kind == kept->kind && !kept->axis.states_run);
    }
    return PARE_OK;
}

void dimension_set(const struct dimension *dimension, struct shape *shape, size_t size) {
    if (!dimension->kind)
        shape->width = size;
    for (size_t i = 0; i < shape->model->block_count; i++) {
        const struct block *block = shape->model->blocks[i];
        if (block->kind == dimension->kind)
            shape->cuts[i].sizes[dimension->index] =
                size_min(size, block->axes[dimension->index].size);
    }
}
