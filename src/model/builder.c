#include "model/builder.h"

#include <string.h>

#include "base/report.h"

static struct block *new_block(struct builder *builder, size_t bytes, const char *name) {
    struct block *block = arena_alloc(&builder->model->arena, 1, bytes);
    if (block)
        *block = (struct block){.name = name,
                                .layer = builder->layer,
                                .width = builder->model->width,
                                .epsilon = builder->epsilon};
    return block;
}

void *builder_add_block(struct builder *builder, const struct block_kind *kind, const char *name) {
    struct model *model = builder->model;
    struct block *block = new_block(builder, kind ? kind->bytes : sizeof *block, name);
    if (!block || RESERVE(model->blocks, model->block_capacity, model->block_count + 1) != PARE_OK)
        return NULL;
    block->kind = kind;
    return model->blocks[model->block_count++] = block;
}

pare_status builder_tensor(struct builder *builder, struct vector *vector, const char *module,
                           const char *part, size_t rank, const size_t *shape) {
    *vector = (struct vector){.module = module, .part = part};
    TRY(checkpoint_dense(&builder->model->checkpoint, &vector->stored, module, part, rank, shape));
    vector->stored.columns *= vector->stored.rows;
    vector->stored.rows = 1;
    builder->model->parameters += vector->stored.columns;
    return PARE_OK;
}

static pare_status read_norm(struct builder *builder, struct vector *gains, const char *module,
                             size_t size) {
    TRY(builder_tensor(builder, gains, module, "weight", 1, &size));
    gains->offset = builder->norm_offset;
    return PARE_OK;
}

pare_status builder_norm(struct builder *builder, struct vector *gains, const char *parent,
                         const char *name, size_t size) {
    const char *module;
    TRY(ARENA_PRINTF(&builder->model->arena, module, "%s.%s", parent, name));
    return read_norm(builder, gains, module, size);
}

struct model_ends builder_find_place(struct builder *builder, const struct model_place *places,
                                     size_t count) {
    size_t i = count - 1;
    while (i && !checkpoint_weights(&builder->model->checkpoint, places[i].ends.embedding))
        i--;
    builder->model->layer_stack = places[i].layers;
    return places[i].ends;
}

static pare_status list_linear(struct model *model, struct linear *linear, bool shares_input) {
    TRY(RESERVE(model->linears, model->linear_capacity, model->linear_count + 1));
    linear->index = model->linear_count;
    linear->group = shares_input ? model->linears[linear->index - 1]->group : linear->index;
    model->linears[model->linear_count++] = linear;
    return PARE_OK;
}

static pare_status read_layer(struct model *model, struct stored_linear *layer, const char *module,
                              struct linear_shape shape) {
    *layer = (struct stored_linear){.module = module,
                                    .role = shape.role,
                                    .weights = {.rows = shape.outputs, .columns = shape.inputs}};
    return checkpoint_linear(&model->checkpoint, layer);
}

static struct linear_shape vocabulary_shape(const struct model *model, enum layer_role role) {
    return (struct linear_shape){
        .outputs = model->vocabulary, .inputs = model->width, .role = role};
}

pare_status builder_linear(struct builder *builder, struct linear *linear, const char *parent,
                           const char *name, struct linear_shape shape) {
    struct model *model = builder->model;
    const char *module;
    TRY(ARENA_PRINTF(&model->arena, module, "%s.%s", parent, name));
    TRY(read_layer(model, &linear->stored, module, shape));
    model->parameters += linear_weight_count(linear);
    if (shape.bias)
        TRY(builder_tensor(builder, &linear->bias, module, "bias", 1, &shape.outputs));
    return list_linear(model, linear, shape.shares_input);
}

static bool same_weights(const struct weights *a, const struct weights *b) {
    return format_is_dense(a->rounding.format) && a->rounding.format == b->rounding.format &&
           a->rows == b->rows && memcmp(a->codes, b->codes, weights_bytes(a)) == 0;
}

static pare_status read_head(struct builder *builder, struct linear *head,
                             const struct model_ends *ends) {
    struct model *model = builder->model;
    model->tied = ends->tied;
    head->stored = model->embedding;
    head->stored.module = ends->head;
    head->stored.role = ROLE_HEAD;
    if (!ends->tied || checkpoint_weights(&model->checkpoint, ends->head)) {
        struct linear_shape shape = vocabulary_shape(model, ROLE_HEAD);
        if (ends->head_rows)
            shape.outputs = ends->head_rows;
        TRY(read_layer(model, &head->stored, ends->head, shape));
        model->tied = ends->tied && same_weights(&model->embedding.weights, &head->stored.weights);
    }
    model->tie_is_broken = ends->tied && !model->tied;
    if (model->tie_is_broken)
        report(builder->reporter, PARE_WARNING,
               "%s: tie_word_embeddings is set, but %s differs from the embedding; pare uses both",
               model->checkpoint.name, ends->head);
    model->parameters += model->tied ? 0 : linear_weight_count(head);
    return list_linear(model, head, false);
}

pare_status builder_finish(struct builder *builder, const struct model_ends *ends) {
    struct model *model = builder->model;
    TRY(read_layer(model, &model->embedding, ends->embedding,
                   vocabulary_shape(model, ROLE_EMBEDDING)));
    model->parameters += model->vocabulary * model->width;

    struct block *head = model->head = new_block(builder, sizeof *head, ends->head);
    if (!head)
        return PARE_NO_MEMORY;
    TRY(ARENA_ALLOC(&model->arena, head->vectors, head->vector_count = ends->norm != NULL));
    TRY(ARENA_ALLOC(&model->arena, head->linears, head->linear_count = 1));
    if (ends->norm)
        TRY(read_norm(builder, head->vectors, ends->norm, model->width));
    return read_head(builder, head->linears, ends);
}
