#include "checkpoint/gguf/keys.h"

#define FILLER_INNER 32

static pare_status check_model(const struct gguf_model *model,
                               const struct architecture *architecture) {
    const char *lack = NULL;
    if (model->output_bias && !architecture->takes_output_bias)
        lack = "attention_bias";
    if (model->sizes->heads * model->head_size != model->width &&
        !architecture->takes_any_head_size)
        lack = "a head_dim other than hidden_size over num_attention_heads";
    if (strcmp(model->rope.type, "llama3") == 0 && !architecture->takes_rope_factors)
        lack = "the rope_type llama3";
    if (model->rope.is_tuned)
        lack = "YaRN with its own betas, truncation or attention factor";
    if (model->rotations_differ)
        lack = "layers with different RoPE settings";
    if (lack)
        return fail(PARE_UNSUPPORTED, "llama.cpp's %s cannot have %s; choose another layout",
                    architecture->name, lack);
    return PARE_OK;
}

static void add_rope_keys(struct header *header, const struct gguf_model *model) {
    const struct gguf_rope *rope = &model->rope;
    bool is_yarn = strcmp(rope->type, "yarn") == 0;
    header_u32(header, "rope.dimension_count", model->head_size);
    header_f32(header, "rope.freq_base", rope->theta);
    if (!is_yarn && strcmp(rope->type, "linear") != 0)
        return;
    header_name(header, "rope.scaling.type", rope->type);
    header_f32(header, "rope.scaling.factor", rope->factor);
    if (is_yarn)
        header_u32(header, "rope.scaling.original_context_length", rope->original_context);
}

struct gguf_layer layer_in_file(const struct gguf_model *model, size_t layer) {
    struct gguf_layer sizes = model->sizes[layer];
    /* llama.cpp takes the head size to be 0 if the first layer has no heads. */
    if (!layer && !sizes.heads)
        sizes.heads = sizes.kv_heads = 1;
    /* It skips the whole of a layer that has no MLP, and with the last one, its choice of outputs.
     */
    if (!sizes.inner && (sizes.heads || layer + 1 == model->layers))
        sizes.inner = FILLER_INNER;
    return sizes;
}

static void add_sizes(struct header *header, const char *key, const struct gguf_model *model,
                      size_t field) {
    if (model->is_uneven)
        header_array(header, key, GGUF_U32, model->layers);
    for (size_t i = 0; i < (model->is_uneven ? model->layers : 1); i++) {
        struct gguf_layer sizes = layer_in_file(model, i);
        uint32_t size = (uint32_t) * (size_t *)((char *)&sizes + field);
        if (model->is_uneven)
            header_add_bytes(header, &size, sizeof size);
        else
            header_u32(header, key, size);
    }
}

pare_status add_model_keys(struct header *header, const struct gguf_model *model,
                           const struct architecture *architecture) {
    TRY(check_model(model, architecture));
    bool is_cut = model->window && model->window < model->context;
    if (is_cut)
        header_caveat(header, "llama.cpp has no sliding window for this family, so the file gives "
                              "the window as its context length; longer texts would differ");
    header->prefix = "general.";
    header_name(header, "architecture", architecture->name);
    header_name(header, "type", "model");
    header->prefix = architecture->prefix;
    header_u32(header, "block_count", model->layers);
    header_u32(header, "context_length", is_cut ? model->window : model->context);
    header_u32(header, "embedding_length", model->width);
    add_sizes(header, "feed_forward_length", model, offsetof(struct gguf_layer, inner));
    header_u32(header, "vocab_size", model->vocabulary);
    add_sizes(header, "attention.head_count", model, offsetof(struct gguf_layer, heads));
    add_sizes(header, "attention.head_count_kv", model, offsetof(struct gguf_layer, kv_heads));
    header_u32(header, "attention.key_length", model->head_size);
    header_u32(header, "attention.value_length", model->head_size);
    header_f32(header, "attention.layer_norm_rms_epsilon", model->epsilon);
    add_rope_keys(header, model);
    return PARE_OK;
}

void copy_keys(struct header *header, const struct gguf_file *file) {
    const struct span stale[] = {SPAN("general.file_type"), SPAN("general.quantization_version"),
                                 SPAN("general.alignment"), SPAN("quantize."), SPAN("split.")};
    for (size_t i = 0; i < file->entry_count; i++) {
        bool keeps = true;
        for (size_t j = 0; j < COUNT_OF(stale); j++)
            keeps &= !span_starts_with(file->entries[i].key, stale[j]);
        if (keeps)
            header_copy(header, &file->entries[i]);
    }
}

/* The file goes by its narrowest type, since the wider ones are mixed in or fallen back to. */
void add_type_keys(struct header *header, const struct checkpoint_plan *plan,
                   enum format dense_format) {
    const struct ggml_type *narrowest = ggml_type_for((struct rounding){.format = dense_format});
    bool has_q6_k = false;
    for (size_t i = 0; i < plan->layer_count; i++) {
        const struct stored_linear *layer = &plan->layers[i];
        if (!is_quantized(layer) || layer->role == ROLE_HEAD || layer->role == ROLE_EMBEDDING)
            continue;
        const struct ggml_type *type = ggml_type_for(layer->weights.rounding);
        has_q6_k |= type->format == FORMAT_Q6_K;
        if (type->bytes * narrowest->values < narrowest->bytes * type->values)
            narrowest = type;
    }
    /* Q4_K_M and Q5_K_M each have the number after their plain type's. */
    bool is_mix =
        has_q6_k && (narrowest->format == FORMAT_Q4_K || narrowest->format == FORMAT_Q5_K);
    header->prefix = "general.";
    header_u32(header, "quantization_version", 2);
    header_u32(header, "file_type", narrowest->file_type + is_mix);
}
