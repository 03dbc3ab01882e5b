#include "model/gguf_export.h"

#include <string.h>

#include "checkpoint/gguf/gguf.h"
#include "model/blocks/attention.h"
#include "model/special_tokens.h"

static bool rotate_alike(const struct attention_shape *a, const struct attention_shape *b) {
    bool same = a->rope.gain == b->rope.gain;
    for (size_t i = 0; same && i < a->head_size / 2; i++)
        same = a->rope.frequencies[i] == b->rope.frequencies[i];
    return same;
}

/* In the families that GGUF takes, attention and MLP alternate, and every layer has one size. */
static struct gguf_model describe(const struct model *model) {
    const struct attention_shape *first = attention_shape_of(model->blocks[0]);
    const struct rope *rope = &first->rope;
    struct gguf_model described = {
        .family = model->family,
        .layers = model->layers,
        .width = model->width,
        .inner = model->blocks[1]->linears->stored.weights.rows,
        .vocabulary = model->vocabulary,
        .context = model->context,
        .heads = first->heads,
        .kv_heads = first->kv_heads,
        .head_size = first->head_size,
        .epsilon = model->head->epsilon,
        .output_bias = first->output_bias,
        .rope = {rope->type, rope->theta, rope->factor, rope->original_context, rope->is_tuned,
                 rope->frequencies},
    };
    for (size_t i = 0; i < model->block_count; i += 2) {
        const struct attention_shape *shape = attention_shape_of(model->blocks[i]);
        described.layers_differ |= !rotate_alike(first, shape);
        if (shape->window && (!described.window || shape->window < described.window))
            described.window = shape->window;
    }
    return described;
}

pare_status gguf_export_open(struct checkpoint_writer **opened, const struct checkpoint_plan *plan,
                             const struct model *model) {
    TRY(gguf_check_family(model->family));
    if (!model_can_run(model))
        return fail(PARE_UNSUPPORTED, "pare writes GGUF only for a model that it can run; choose "
                                      "another layout");
    struct gguf_model described = describe(model);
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
