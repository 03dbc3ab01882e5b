#include "model/gguf_export.h"

#include <string.h>

#include "checkpoint/gguf/gguf.h"
#include "model/blocks/attention.h"
#include "model/special_tokens.h"

static bool rotate_alike(const struct attention_shape *a, const struct attention_shape *b) {
    bool same = a->rope.gain == b->rope.gain;
    for (size_t i = 0; same && i < a->rope.pairs; i++)
        same = a->rope.frequencies[i] == b->rope.frequencies[i];
    return same;
}

static void describe_attention(struct gguf_model *described, struct gguf_layer *sizes,
                               const struct attention_shape *shape,
                               const struct attention_shape *first) {
    sizes->heads = shape->heads;
    sizes->kv_heads = shape->kv_heads;
    described->rotations_differ |= !rotate_alike(first, shape);
    if (shape->window && (!described->window || shape->window < described->window))
        described->window = shape->window;
}

static pare_status describe(struct gguf_model *described, struct gguf_layer *sizes,
                            const struct model *model) {
    const struct attention_shape *first = NULL;
    for (size_t i = 0; !first && i < model->block_count; i++)
        if (model->blocks[i]->kind == &attention_kind)
            first = attention_shape_of(model->blocks[i]);
    if (!first)
        return fail(PARE_UNSUPPORTED, "llama.cpp cannot run a model without any attention");
    const struct rope *rope = &first->rope;
    *described = (struct gguf_model){
        .family = model->family,
        .layers = model->layers,
        .width = model->width,
        .vocabulary = model->vocabulary,
        .context = model->context,
        .head_size = first->head_size,
        .sizes = sizes,
        .is_uneven = model->is_uneven,
        .epsilon = model->head->epsilon,
        .qkv_bias = first->qkv_bias,
        .output_bias = first->output_bias,
        .rope = {rope->type, rope->theta, rope->factor, rope->original_context, rope->is_tuned,
                 rope->frequencies},
    };
    for (size_t i = 0; i < model->block_count; i++) {
        const struct block *block = model->blocks[i];
        if (block->kind == &attention_kind) {
            describe_attention(described, &sizes[block->layer], attention_shape_of(block), first);
        } else {
            sizes[block->layer].inner = block->axes->size;
            described->mlp_bias = block->linears->bias.module;
        }
    }
    return PARE_OK;
}

static pare_status open_writer(struct checkpoint_writer **opened,
                               const struct checkpoint_plan *plan, const struct model *model,
                               struct gguf_layer *sizes) {
    struct gguf_model described;
    TRY(describe(&described, sizes, model));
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
    TRY(gguf_check_family(model->family, model->is_uneven));
    if (!model_can_run(model))
        return fail(PARE_UNSUPPORTED, "pare writes GGUF only for a model that it can run; choose "
                                      "another layout");
    struct gguf_layer *sizes;
    TRY(ALLOC(sizes, model->layers));
    pare_status status = open_writer(opened, plan, model, sizes);
    mem_free(sizes);
    return status;
}
