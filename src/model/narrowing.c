#include "model/narrowing.h"

size_t axis_units(const struct block *block, size_t axis) {
    size_t units = 1;
    for (size_t i = 0; i <= axis; i++)
        units *= block->axes[i].size;
    return units;
}

size_t axis_span(const struct block *block, size_t axis) {
    return block_writer(block)->stored.weights.columns / axis_units(block, axis);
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
        n->rows[i].count = block->linears[i].stored.weights.rows;
        n->columns[i].count = block->linears[i].stored.weights.columns;
    }
    for (size_t i = 0; i < block->vector_count; i++)
        n->entries[i].count = block->vectors[i].stored.columns;
    for (size_t i = 0; i < block->junction_count; i++) {
        const struct junction *junction = &block->junctions[i];
        if (!junction->gains)
            continue;
        n->entries[junction->gains - block->vectors] = n->stream;
        for (size_t j = 0; j < junction->reader_count; j++)
            n->columns[junction->readers + j - block->linears] = n->stream;
    }
    n->rows[block->linear_count - 1] = n->stream;
    n->columns[block->linear_count - 1] = n->inner;
}

static void resize_vector(struct vector *vector, size_t count) {
    vector->device = NULL;
    vector->stored.codes = NULL;
    vector->stored.columns = vector->module ? count : 0;
}

pare_status block_narrow(struct narrowing *n, const struct block *block) {
    n->inner.count = axis_span(block, block->axis_count - 1);
    for (size_t i = 0; i < block->axis_count; i++)
        n->inner.count *= n->sizes[i];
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
        resize_vector(&copy->vectors[i], n->entries[i].count);
    return PARE_OK;
}
