#include "model/family.h"

#include "base/names.h"
#include "model/uneven.h"

static const struct family *const families[] = {
    &llama_family,   &mistral_family,     &ministral_family, &qwen2_family,
    &qwen3_family,   &mixtral_family,     &qwen3_moe_family, &qwen3_next_family,
    &qwen3_5_family, &qwen3_5_moe_family, &gemma3_family,    &nemotron_h_family};

pare_status within_config(const struct builder *builder, pare_status status) {
    return error_within(status, "%s/config.json", builder->model->checkpoint.name);
}

const json_t *language_config(const json_t *config) {
    const json_t *text = json_field(config, "text_config");
    return json_is_object(text) ? text : config;
}

pare_status family_check_named(const json_t *config) {
    if (!json_text(json_field(language_config(config), "model_type")))
        return fail(PARE_BAD_INPUT, "the key model_type is missing");
    return PARE_OK;
}

pare_status family_find(const struct family **family, const json_t *config) {
    TRY(family_check_named(config));
    const char *type = json_text(json_field(language_config(config), "model_type"));
    struct name_list known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        *family = families[i];
        if (strcmp(even_model_type(type), (*family)->model_type) == 0)
            return PARE_OK;
        name_list_add(&known, (*family)->model_type);
    }
    return fail(PARE_UNSUPPORTED, "the model_type '%s' is not supported; pare knows %s", type,
                known.text);
}

pare_status family_check(const json_t *config) {
    const struct family *family;
    return family_find(&family, config);
}

bool family_is_known(const json_t *config) {
    return family_check(config) == PARE_OK;
}

pare_status family_build(struct model *model, const pare_reporter *reporter) {
    const struct family *family;
    TRY(family_find(&family, model->checkpoint.config));
    model->family = family->model_type;
    struct builder builder = {model, language_config(model->checkpoint.config),
                              .reporter = reporter};
    TRY(family->build(&builder, family->traits));
    return uneven_check(&builder);
}
