#include "checkpoint/gguf/keys.h"

#define FILLER_INNER 32

#define HARMLESS_LEAST_STEP 1e-6F

size_t gemma_query_divisor(size_t layers, size_t width, size_t heads, size_t head_size) {
    return layers == 62 ? width / heads : head_size; /* it takes those layers for the 27B model's */
}

/* Every so many layers, the last has full attention. 0 if they follow no period. */
static size_t full_period(const struct gguf_model *model) {
    size_t period = 1;
    while (period < model->layers &&
           (model->sizes[period - 1].slides || model->sizes[period - 1].is_recurrent))
        period++;
    for (size_t i = 0; i < model->layers; i++)
        if ((model->sizes[i].slides || model->sizes[i].is_recurrent) != ((i + 1) % period != 0))
            return 0;
    return period;
}

static const char *lack_of_attention(const struct gguf_model *model,
                                     const struct architecture *architecture) {
    if (model->output_bias && !architecture->takes_output_bias)
        return "attention_bias";
    if (model->sizes->heads * model->head_size != model->width &&
        !architecture->takes_any_head_size)
        return "a head_dim other than hidden_size over num_attention_heads";
    if (strcmp(model->rope.type, "llama3") == 0 && !architecture->takes_rope_factors)
        return "the rope_type llama3";
    if (model->rope.is_tuned)
        return "YaRN with its own betas, truncation or attention factor";
    if (architecture->mixer != SLIDING_TOO)
        return model->rotations_differ ? "layers with different RoPE settings" : NULL;
    if (strcmp(model->rope.type, "yarn") == 0 ||
        (model->sliding_rope.type && strcmp(model->sliding_rope.type, "default") != 0))
        return "this rope_scaling";
    return NULL;
}

static const char *lack_of_layers(const struct gguf_model *model,
                                  const struct architecture *architecture) {
    const struct gguf_recurrence *recurrence = &model->recurrence;
    for (size_t i = 0; i < model->layers; i++)
        if (architecture->has_experts && model->sizes[i].inner && !model->sizes[i].is_sparse)
            return "layers with a plain MLP";
    if (architecture->has_experts && !model->experts.normalizes && architecture->mixer != MAMBA_TOO)
        return "experts without norm_topk_prob";
    if (architecture->has_experts && model->mlp_bias)
        return "mlp_bias";
    if (model->has_own_activation)
        return "this activation";
    if (architecture->has_experts && model->experts.count < 2)
        return "fewer than two experts";
    if (architecture->mixer == MAMBA_TOO && recurrence->heads &&
        recurrence->heads * recurrence->value_size % recurrence->key_size)
        return "a number of Mamba's channels that ssm_state_size does not divide";
    if (architecture->mixer == MAMBA_TOO && !recurrence->heads)
        return "a pattern without Mamba";
    if (architecture->mixer == MAMBA_TOO)
        return recurrence->bias || !recurrence->convolution_bias
                   ? "use_bias, or a convolution without a bias"
                   : NULL;
    if (architecture->mixer && !full_period(model))
        return "layer_types that follow no period";
    if (architecture->mixer == DELTA_TOO && !recurrence->heads)
        return "full attention in every layer";
    if (recurrence->key_size != recurrence->value_size)
        return "linear attention whose keys and values differ in size";
    return NULL;
}

pare_status find_architecture(const struct architecture **architecture,
                              const struct gguf_model *model) {
    return architecture_of_family(architecture, model->family, model->is_uneven,
                                  model->experts.count);
}

pare_status gguf_check_model(const struct gguf_model *model) {
    const struct architecture *architecture;
    TRY(find_architecture(&architecture, model));
    const char *lack = lack_of_attention(model, architecture);
    if (lack || (lack = lack_of_layers(model, architecture)))
        return fail(PARE_UNSUPPORTED, "llama.cpp's %s cannot have %s; choose another layout",
                    architecture->name, lack);
    return PARE_OK;
}

static void add_rope_keys(struct header *header, const struct gguf_model *model) {
    const struct gguf_rope *rope = &model->rope;
    bool is_yarn = strcmp(rope->type, "yarn") == 0;
    header_u32(header, "rope.dimension_count", model->rotated);
    header_f32(header, "rope.freq_base", rope->theta);
    if (!is_yarn && strcmp(rope->type, "linear") != 0)
        return;
    header_name(header, "rope.scaling.type", rope->type);
    header_f32(header, "rope.scaling.factor", rope->factor);
    if (is_yarn)
        header_u32(header, "rope.scaling.original_context_length", rope->original_context);
}

/* Pairs go in turn to an image's time, height and width, which in a text are all one position. */
static void add_rope_sections(struct header *header, size_t pairs) {
    const uint32_t sections[] = {(uint32_t)(pairs + 2) / 3, (uint32_t)(pairs + 1) / 3,
                                 (uint32_t)pairs / 3, 0};
    header_array(header, "rope.dimension_sections", GGUF_I32, COUNT_OF(sections));
    header_add_bytes(header, sections, sizeof sections);
}

static void add_expert_keys(struct header *header, const struct gguf_experts *experts,
                            const struct architecture *architecture) {
    header_u32(header, "expert_count", experts->count);
    header_u32(header, "expert_used_count", experts->picks);
    header_u32(header, "expert_feed_forward_length", experts->inner);
    if (experts->shared_inner)
        header_u32(header, "expert_shared_feed_forward_length", experts->shared_inner);
    if (architecture->mixer != MAMBA_TOO)
        return;
    header_u32(header, "expert_shared_count", 1);
    /* It refuses to use all of several groups, which is the same as having one. */
    bool has_groups = experts->picked_groups < experts->groups;
    header_u32(header, "expert_group_count", has_groups ? experts->groups : 1);
    header_u32(header, "expert_group_used_count", has_groups ? experts->picked_groups : 1);
    header_bool(header, "expert_weights_norm", experts->normalizes);
    header_f32(header, "expert_weights_scale", experts->scale);
}

static void add_mixer_keys(struct header *header, const struct gguf_model *model,
                           const struct architecture *architecture) {
    const struct gguf_recurrence *recurrence = &model->recurrence;
    if (architecture->mixer == SLIDING_TOO && model->window) {
        header_u32(header, "attention.sliding_window", model->window);
        header_u32(header, "attention.sliding_window_pattern", full_period(model));
        header_f32(header, "rope.freq_base_swa", model->sliding_rope.theta);
    }
    if (architecture->mixer == DELTA_TOO)
        header_u32(header, "full_attention_interval", full_period(model));
    if (architecture->tiles)
        add_rope_sections(header, model->rotated / 2);
    if (!recurrence->heads)
        return;
    header_u32(header, "ssm.conv_kernel", recurrence->taps);
    header_u32(header, "ssm.inner_size", recurrence->heads * recurrence->value_size);
    header_u32(header, "ssm.state_size", recurrence->key_size);
    header_u32(header, "ssm.time_step_rank", recurrence->heads);
    header_u32(header, "ssm.group_count", recurrence->groups);
    if (recurrence->least_step > HARMLESS_LEAST_STEP)
        header_caveat(header, "llama.cpp, like Mamba's fused kernels, does not keep steps above "
                              "time_step_min, and so differs a little from transformers on a CPU");
}

struct gguf_layer layer_in_file(const struct gguf_model *model, size_t layer) {
    struct gguf_layer sizes = model->sizes[layer];
    if (!model->is_uneven)
        return sizes;
    /* llama.cpp takes the head size to be 0 if the first layer has no heads. */
    if (!layer && !sizes.heads)
        sizes.heads = sizes.kv_heads = 1;
    /* It skips the whole of a layer that has no MLP, and with the last one, its choice of outputs.
     */
    if (!sizes.inner && (sizes.heads || layer + 1 == model->layers))
        sizes.inner = FILLER_INNER;
    return sizes;
}

static uint32_t size_at(const struct gguf_model *model, size_t layer, size_t field) {
    struct gguf_layer sizes = layer_in_file(model, layer);
    return (uint32_t) * (size_t *)((char *)&sizes + field);
}

/* A list, or the one size of all layers that have it. */
static void add_sizes(struct header *header, const char *key, const struct gguf_model *model,
                      size_t field, bool as_list) {
    uint32_t most = 0;
    if (as_list)
        header_array(header, key, GGUF_U32, model->layers);
    for (size_t i = 0; i < model->layers; i++) {
        uint32_t size = size_at(model, i, field);
        most = size > most ? size : most;
        if (as_list)
            header_add_bytes(header, &size, sizeof size);
    }
    if (!as_list)
        header_u32(header, key, most);
}

void add_model_keys(struct header *header, const struct gguf_model *model,
                    const struct architecture *architecture) {
    char prefix[GGUF_NAME_MAX];
    bool is_cut =
        model->window && model->window < model->context && architecture->mixer != SLIDING_TOO;
    bool has_lists = model->is_uneven || architecture->mixer == MAMBA_TOO;
    if (is_cut)
        header_caveat(header, "llama.cpp has no sliding window for this family, so the file gives "
                              "the window as its context length; longer texts would differ");
    header->prefix = "general.";
    header_name(header, "architecture", architecture->name);
    header_name(header, "type", "model");
    snprintf(prefix, sizeof prefix, "%s.", architecture->name);
    header->prefix = prefix;
    header_u32(header, "block_count", model->layers);
    header_u32(header, "context_length", is_cut ? model->window : model->context);
    header_u32(header, "embedding_length", model->width);
    add_sizes(header, "feed_forward_length", model, offsetof(struct gguf_layer, inner), has_lists);
    header_u32(header, "vocab_size", model->vocabulary);
    add_sizes(header, "attention.head_count", model, offsetof(struct gguf_layer, heads),
              model->is_uneven);
    add_sizes(header, "attention.head_count_kv", model, offsetof(struct gguf_layer, kv_heads),
              has_lists);
    header_u32(header, "attention.key_length", model->head_size);
    header_u32(header, "attention.value_length", model->head_size);
    header_f32(header, "attention.layer_norm_rms_epsilon", model->epsilon);
    if (model->rotated)
        add_rope_keys(header, model);
    if (model->experts.count)
        add_expert_keys(header, &model->experts, architecture);
    add_mixer_keys(header, model, architecture);
    header->prefix = "";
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
