#include "model/narrowing.h"

size_t axis_units(const struct block *block, size_t axis) {
    return block->axes[axis].runs * block->axes[axis].size;
}

size_t axis_stated(const struct block *block, size_t axis) {
    return block->axes[axis].states_run ? block->axes[axis].size : axis_units(block, axis);
}

size_t block_inner(const struct block *block) {
    size_t last = block_writer(block)->stored.weights.columns;
    return block->part_count ? (block->part_count - 1) * block_inner(block->parts[0]) + last : last;
}

static size_t nested_channels(const struct block *block) {
    size_t last = block->axis_count - 1;
    return block_inner(block) - (block->axes[last].is_apart ? block->axes[last].size : 0);
}

size_t axis_span(const struct block *block, size_t axis) {
    return block->axes[axis].is_apart ? 1 : nested_channels(block) / axis_units(block, axis);
}

size_t axis_start(const struct block *block, size_t axis) {
    return block->axes[axis].is_apart ? nested_channels(block) : 0;
}

pare_status selection_expand(struct selection *selection, size_t span, struct arena *arena) {
    uint32_t *places = NULL;
    selection->count *= span;
    if (selection->places)
        TRY(ARENA_ALLOC(arena, places, selection->count));
    for (size_t i = 0; places && i < selection->count; i++)
        places[i] = (uint32_t)(selection->places[i / span] * span + i % span);
    selection->places = places;
    return PARE_OK;
}

pare_status selection_units(struct selection *units, struct selection channels, size_t span,
                            size_t old_span, struct arena *arena) {
    uint32_t *places = NULL;
    if (channels.places)
        TRY(ARENA_ALLOC(arena, places, channels.count / span));
    *units = (struct selection){places, channels.count / span};
    for (size_t i = 0; places && i < units->count; i++)
        places[i] = (uint32_t)(channels.places[i * span] / old_span);
    return PARE_OK;
}

uint64_t block_parameters(const struct block *block) {
    uint64_t count = block_weight_count(block);
    for (size_t i = 0; i < block->linear_count; i++)
        count += block->linears[i].bias.stored.columns;
    for (size_t i = 0; i < block->vector_count; i++)
        count += block->vectors[i].stored.columns;
    return count;
}

/* All that does not depend on the block's kind: the stream, and the last linear. */
static void select_stream(struct narrowing *n, const struct block *block) {
    for (size_t i = 0; i < block->linear_count; i++) {
        bool reads = block_reads_stream(block, i);
        n->origins[i] = i;
        n->rows[i] =
            reads ? (struct selection){.count = block->linears[i].stored.weights.rows} : n->stream;
        n->columns[i] = reads ? n->stream : n->inner;
    }
    for (size_t i = 0; i < block->vector_count; i++) {
        const struct vector *vector = &block->vectors[i];
        n->entries[i].count = vector->stored.columns / (vector->reads_stream ? block->width : 1);
        if (!i || vector == block->output_norm)
            n->entries[i] = n->stream;
    }
}

static void resize_vector(struct vector *vector, size_t count) {
    vector->device = NULL;
    vector->stored.codes = NULL;
    vector->stored.columns = vector->module ? count : 0;
}

pare_status block_narrow(struct narrowing *n, const struct block *block) {
    n->inner.count = block->axes->runs * axis_span(block, nested_axes(block) - 1);
    for (size_t i = 0; i < block->axis_count; i++)
        n->inner.count =
            block->axes[i].is_apart ? n->inner.count + n->sizes[i] : n->inner.count * n->sizes[i];
    TRY(ARENA_ALLOC(n->arena, n->origins, block->linear_count));
    TRY(ARENA_ALLOC(n->arena, n->rows, 2 * block->linear_count + block->vector_count));
    n->columns = n->rows + block->linear_count;
    n->entries = n->columns + block->linear_count;
    select_stream(n, block);

    struct block *copy = n->block = arena_alloc(n->arena, 1, block->kind->bytes);
    if (!copy)
        return PARE_NO_MEMORY;
    memcpy(copy, block, block->kind->bytes);
    copy->width = n->stream.count;
    TRY(block->kind->narrow(copy, n));
    for (size_t i = 0; i < copy->linear_count; i++) {
        struct linear *linear = &copy->linears[i];
        linear->matrix = NULL;
        linear->stored.weights.codes = NULL;
        linear->stored.weights.rows = n->rows[i].count;
        linear->stored.weights.columns = n->columns[i].count;
        resize_vector(&linear->bias, n->rows[i].count);
    }
    for (size_t i = 0; i < copy->vector_count; i++)
        resize_vector(&copy->vectors[i],
                      n->entries[i].count * (copy->vectors[i].reads_stream ? copy->width : 1));
    return PARE_OK;
}
