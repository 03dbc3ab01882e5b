#include "checkpoint/gguf/names.h"

#include <stdio.h>
#include <stdlib.h>

#define LAYERS ".layers."
#define BLOCKS "blk."

static const struct architecture architectures[] = {
    {"llama", "llama.", "LlamaForCausalLM", .interleaves = true, .takes_rope_factors = true,
     .takes_output_bias = true, .takes_any_head_size = true},
    {"qwen2", "qwen2.", "Qwen2ForCausalLM", .drops_mlp_scales = true},
    {"qwen3", "qwen3.", "Qwen3ForCausalLM", .takes_any_head_size = true},
    {"deci", "deci.", .is_uneven = true, .interleaves = true, .takes_rope_factors = true,
     .takes_output_bias = true, .takes_any_head_size = true, .drops_mlp_scales = true},
};

struct spelling {
    const char *module, *stem;
};

static const struct spelling ends[] = {
    {"model.embed_tokens", EMBEDDING_STEM}, {"model.norm", "output_norm"}, {"lm_head", HEAD_STEM}};

static const struct spelling within_layer[] = {
    {"input_layernorm", "attn_norm"},    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},      {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"}, {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"}, {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},       {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
};

static const struct architecture *find_architecture(const char *name) {
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        if (strcmp(architectures[i].name, name) == 0)
            return &architectures[i];
    return NULL;
}

pare_status architecture_by_name(const struct architecture **found, const char *name) {
    if (!(*found = find_architecture(name)))
        return fail(
            PARE_UNSUPPORTED,
            "the architecture '%.80s' is not supported; pare knows llama, qwen2, qwen3 and deci",
            name);
    return PARE_OK;
}

pare_status architecture_of_family(const struct architecture **found, const char *family,
                                   bool is_uneven) {
    bool is_mistral = strcmp(family, "mistral") == 0 || strcmp(family, "ministral") == 0;
    *found = find_architecture(is_mistral ? "llama" : family);
    if (!*found || (*found)->is_uneven)
        return fail(
            PARE_UNSUPPORTED,
            "pare writes GGUF for llama, mistral, qwen2 and qwen3, but not for %.80s; choose "
            "another layout, or llama.cpp's own converter",
            family);
    if (is_uneven && strcmp(family, "qwen3") == 0)
        return fail(PARE_UNSUPPORTED, "llama.cpp has no architecture with both uneven layers and "
                                      "the head norms of qwen3; choose another layout");
    if (is_uneven)
        *found = find_architecture("deci");
    return PARE_OK;
}

static const char *last_part(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* What follows the number and the dot at the start of `text`; empty if there are none. */
static const char *after_number(const char *text, unsigned *number) {
    size_t digits = strspn(text, "0123456789");
    if (!digits || digits > 6 || text[digits] != '.' || (text[0] == '0' && digits > 1))
        return "";
    *number = (unsigned)strtoul(text, NULL, 10);
    return text + digits + 1;
}

/* Multimodal wrappers put words of their own before the names. */
struct tensor_name stem_of_module(const char *module) {
    struct tensor_name stem = {""};
    unsigned layer = 0;
    const char *layers = strstr(module, LAYERS);
    const char *rest = layers ? after_number(layers + strlen(LAYERS), &layer) : "";
    for (size_t i = 0; !layers && i < COUNT_OF(ends); i++)
        if (strcmp(last_part(module), last_part(ends[i].module)) == 0)
            snprintf(stem.text, sizeof stem.text, "%s", ends[i].stem);
    for (size_t i = 0; i < COUNT_OF(within_layer); i++)
        if (strcmp(rest, within_layer[i].module) == 0)
            snprintf(stem.text, sizeof stem.text, BLOCKS "%u.%s", layer, within_layer[i].stem);
    return stem;
}

struct tensor_name module_of_stem(const char *stem) {
    struct tensor_name module = {""};
    unsigned layer = 0;
    bool in_layer = strncmp(stem, BLOCKS, strlen(BLOCKS)) == 0;
    const char *rest = in_layer ? after_number(stem + strlen(BLOCKS), &layer) : "";
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        if (strcmp(stem, ends[i].stem) == 0)
            snprintf(module.text, sizeof module.text, "%s", ends[i].module);
    for (size_t i = 0; i < COUNT_OF(within_layer); i++)
        if (strcmp(rest, within_layer[i].stem) == 0)
            snprintf(module.text, sizeof module.text, "model" LAYERS "%u.%s", layer,
                     within_layer[i].module);
    return module;
}

size_t interleaved_heads(const struct architecture *architecture, const char *stem,
                         size_t head_size) {
    bool rotated = strcmp(last_part(stem), "attn_q") == 0 || strcmp(last_part(stem), "attn_k") == 0;
    return architecture->interleaves && rotated ? head_size : 0;
}
