#include "model/gguf_export.h"

#include <string.h>

#include "checkpoint/gguf/gguf.h"
#include "model/blocks/attention.h"
#include "model/blocks/moe.h"
#include "model/blocks/recurrent.h"
#include "model/special_tokens.h"

static bool rotate_alike(const struct attention_shape *a, const struct attention_shape *b) {
    bool same = a->rope.gain == b->rope.gain && a->rope.pairs == b->rope.pairs;
    for (size_t i = 0; same && i < a->rope.pairs; i++)
        same = a->rope.frequencies[i] == b->rope.frequencies[i];
    return same;
}

static struct gguf_rope rope_of(const struct rope *rope) {
    return (struct gguf_rope){rope->type ? rope->type : "default",
                              rope->theta,
                              rope->factor,
                              rope->original_context,
                              rope->is_tuned,
                              rope->frequencies};
}

static void describe_attention(struct gguf_model *described, struct gguf_layer *sizes,
                               const struct attention_shape *shape,
                               const struct attention_shape *usual) {
    sizes->heads = shape->heads;
    sizes->kv_heads = shape->kv_heads;
    sizes->slides = shape->window;
    described->rotations_differ |= !rotate_alike(usual, shape);
    if (shape->window && (!described->window || shape->window < described->window)) {
        described->window = shape->window;
        described->sliding_rope = rope_of(&shape->rope);
    }
}

static void describe_mlp(struct gguf_model *described, const struct mlp_shape *shape) {
    described->mlp_bias |= shape->bias;
    described->has_own_activation |=
        shape->lacks_gate && shape->activation != ACTIVATION_SQUARED_RELU;
}

static void describe_block(struct gguf_model *described, struct gguf_layer *sizes,
                           const struct block *block, const struct attention_shape *usual) {
    if (block->kind == &attention_kind) {
        describe_attention(described, sizes, attention_shape_of(block), usual);
    } else if (block->kind == &recurrent_kind) {
        const struct recurrent_shape *r = recurrent_shape_of(block);
        described->recurrence =
            (struct gguf_recurrence){r->heads, r->groups,     r->key_size, r->value_size,
                                     r->taps,  r->least_step, r->bias,     r->convolution_bias};
        sizes->is_recurrent = true;
    } else if (block->kind == &moe_kind) {
        const struct moe_shape *moe = moe_shape_of(block);
        const struct router *r = &moe->router;
        described->experts = (struct gguf_experts){
            r->experts, r->picks,         moe->expert.inner, moe->shared.inner,
            r->groups,  r->picked_groups, r->scale,          r->normalizes};
        sizes->inner = moe->expert.inner;
        sizes->is_sparse = true;
        describe_mlp(described, r->has_shared ? &moe->shared : &moe->expert);
    } else {
        sizes->inner = mlp_shape_of(block)->inner;
        describe_mlp(described, mlp_shape_of(block));
    }
}

/* The first that does not slide, or else the first. */
static const struct attention_shape *usual_attention(const struct outline *outline) {
    const struct attention_shape *usual = NULL;
    for (size_t i = 0; i < outline->source->block_count; i++) {
        const struct block *block = outline->blocks[i];
        if (block && block->kind == &attention_kind &&
            (!usual || (usual->window && !attention_shape_of(block)->window)))
            usual = attention_shape_of(block);
    }
    return usual;
}

/* `renumbers` leaves out the layers without any block. */
static pare_status describe(struct gguf_model *described, const struct outline *outline,
                            bool renumbers, struct arena *arena) {
    const struct model *model = outline->source;
    const struct attention_shape *usual = usual_attention(outline);
    struct gguf_layer *sizes;
    if (!usual)
        return fail(PARE_UNSUPPORTED, "llama.cpp cannot run a model without any attention");
    TRY(ARENA_ALLOC(arena, sizes, model->layers));
    *described = (struct gguf_model){
        .family = model->family,
        .layers = renumbers ? outline_layers_before(outline, model->layers) : model->layers,
        .width = outline->width,
        .vocabulary = model->vocabulary,
        .context = model->context,
        .head_size = usual->head_size,
        .rotated = 2 * usual->rope.pairs,
        .sizes = sizes,
        .is_uneven = outline->is_uneven,
        .epsilon = model->head->epsilon,
        .attention_scale = usual->scale,
        .qkv_bias = usual->qkv_bias,
        .output_bias = usual->output_bias,
        .rope = rope_of(&usual->rope),
    };
    for (size_t i = 0; i < model->block_count; i++) {
        const struct block *block = outline->blocks[i];
        if (block)
            describe_block(
                described,
                &sizes[renumbers ? outline_layers_before(outline, block->layer) : block->layer],
                block, usual);
    }
    return PARE_OK;
}

pare_status gguf_check_outline(const struct outline *outline) {
    struct arena arena = {0};
    struct gguf_model described;
    pare_status status = describe(&described, outline, true, &arena);
    if (status == PARE_OK)
        status = gguf_check_model(&described);
    arena_free(&arena);
    return status;
}

static void list_vector(struct gguf_vector *list, size_t *count, const struct vector *vector) {
    if (vector->module)
        list[(*count)++] = (struct gguf_vector){vector->module, vector->part, vector->stored};
}

static pare_status list_vectors(struct gguf_model *described, const struct model *model,
                                struct arena *arena) {
    size_t most = model->linear_count + model->head->vector_count;
    for (size_t i = 0; i < model->block_count; i++)
        most += model->blocks[i]->vector_count;
    struct gguf_vector *list;
    TRY(ARENA_ALLOC(arena, list, most));
    described->vectors = list;
    for (size_t i = 0; i <= model->block_count; i++) {
        const struct block *block = i < model->block_count ? model->blocks[i] : model->head;
        for (size_t j = 0; j < block->vector_count; j++)
            list_vector(list, &described->vector_count, &block->vectors[j]);
        for (size_t j = 0; j < block->linear_count; j++)
            list_vector(list, &described->vector_count, &block->linears[j].bias);
    }
    return PARE_OK;
}

static pare_status open_writer(struct checkpoint_writer **opened,
                               const struct checkpoint_plan *plan, const struct model *model,
                               struct arena *arena) {
    struct gguf_model described;
    TRY(describe(
        &described,
        &(struct outline){model, model->width, model->blocks, .is_uneven = model->is_uneven}, false,
        arena));
    TRY(list_vectors(&described, model, arena));
    if (plan->source->gguf)
        return gguf_writer_open(opened, plan, &described);
    struct tokenizer *tokenizer;
    struct special_tokens special;
    TRY(tokenizer_open(&tokenizer, plan->source->location.folder, 1));
    pare_status status = special_tokens_read(&special, model, tokenizer);
    described.tokenizer = tokenizer;
    described.bos = special.bos;
    described.stops = &special.stop_ids;
    if (status == PARE_OK)
        status = gguf_writer_open(opened, plan, &described);
    tokens_free(&special.stop_ids);
    tokenizer_close(tokenizer);
    return status;
}

pare_status gguf_export_open(struct checkpoint_writer **opened, const struct checkpoint_plan *plan,
                             const struct model *model) {
    if (!model_can_run(model))
        return fail(
            PARE_UNSUPPORTED,
            "pare writes GGUF only for a model that it can run, and not for this %.80s; choose "
            "another layout, or llama.cpp's own converter",
            model->family);
    struct arena arena = {0};
    pare_status status = open_writer(opened, plan, model, &arena);
    arena_free(&arena);
    return status;
}
