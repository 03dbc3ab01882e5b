#include "checkpoint/modeling.h"

#include <ctype.h>
#include <stdio.h>

#include "base/file.h"
#include "text/buffer.h"

#define TYPE_PREFIX "uneven_"
#define MODULE "modeling_uneven"

/* Written for Llama. Other families differ only in that word. */
static const char source[] = {
#include "modeling_uneven.inc"
};

struct family_names {
    char type[32], config[32], stem[32]; /* "qwen3_5_moe_text", "Qwen3_5MoeText", "Qwen3_5Moe" */
};

static void name_classes(struct family_names *names) {
    size_t length = 0;
    for (const char *at = names->type; *at; at++) {
        bool starts_word = *at == '_' && isalpha((unsigned char)at[1]);
        at += starts_word;
        names->config[length++] = (char)(starts_word || at == names->type ? toupper(*at) : *at);
    }
    const char *text = strstr(names->config, "Text");
    memcpy(names->stem, names->config, text ? (size_t)(text - names->config) : length);
}

const char *even_model_type(const char *model_type) {
    size_t length = strlen(TYPE_PREFIX);
    return strncmp(model_type, TYPE_PREFIX, length) == 0 ? model_type + length : model_type;
}

static pare_status spell_for(struct buffer *text, const struct family_names *names) {
    for (struct span rest = {source, sizeof source}; rest.size;) {
        const char *word = span_starts_with(rest, SPAN("llama"))         ? names->type
                           : span_starts_with(rest, SPAN("LlamaConfig")) ? names->config
                           : span_starts_with(rest, SPAN("Llama"))       ? names->stem
                                                                         : NULL;
        TRY(buffer_append(text, word ? (struct span){word, strlen(word)} : span_slice(rest, 0, 1)));
        rest = span_slice(rest, word ? strlen("llama") : 1, rest.size);
    }
    return PARE_OK;
}

static pare_status add(const char *path, json_t *config, const struct family_names *names) {
    TRY(json_put(config, "model_type", json_sprintf(TYPE_PREFIX "%s", names->type)));
    TRY(json_put(config, "architectures",
                 json_pack("[o]", json_sprintf("Uneven%sForCausalLM", names->stem))));
    TRY(json_put(config, "auto_map",
                 json_pack("{so so}", "AutoConfig",
                           json_sprintf(MODULE ".Uneven%sConfig", names->config),
                           "AutoModelForCausalLM",
                           json_sprintf(MODULE ".Uneven%sForCausalLM", names->stem))));
    struct buffer text = {0};
    pare_status status = spell_for(&text, names);
    if (status == PARE_OK)
        status = file_write(path, text.text, text.size);
    buffer_free(&text);
    return status;
}

pare_status modeling_settle(const char *folder, json_t *config) {
    const char *type = json_text(json_field(config, "model_type"));
    const char *named = json_text(json_field(json_field(config, "auto_map"), "AutoConfig"));
    bool is_uneven = json_field(config, BLOCK_CONFIGS);
    if (!is_uneven && !(named && strncmp(named, MODULE ".", strlen(MODULE ".")) == 0))
        return PARE_OK;
    struct family_names names = {0};
    char path[PATH_MAX];
    /* transformers reads such a Mistral as Ministral, but only under its own name. */
    bool is_ministral =
        strcmp(even_model_type(type), "mistral") == 0 && json_field(config, "layer_types");
    snprintf(names.type, sizeof names.type, "%s",
             is_ministral ? "ministral" : even_model_type(type));
    name_classes(&names);
    TRY(path_join(path, folder, MODULE ".py"));
    remove(path);
    if (is_uneven)
        return add(path, config, &names);
    json_object_del(config, "auto_map");
    TRY(json_put(config, "model_type", json_string(names.type)));
    return json_put(config, "architectures",
                    json_pack("[o]", json_sprintf("%sForCausalLM", names.stem)));
}
