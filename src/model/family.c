#include "model/family.h"

#include "base/names.h"

static const struct family *const families[] = {&llama_family, &mistral_family, &ministral_family,
                                                &qwen2_family, &qwen3_family};

pare_status within_config(const struct builder *builder, pare_status status) {
    return error_within(status, "%s/config.json", builder->model->checkpoint.name);
}

pare_status family_build(struct model *model, const pare_reporter *reporter) {
    const json_t *config = model->checkpoint.config, *text = json_field(config, "text_config");
    struct builder builder = {model, json_is_object(text) ? text : config, reporter, 0};
    const json_t *type = json_field(builder.config, "model_type");
    struct name_list known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (json_is_text(type, families[i]->model_type)) {
            model->family = families[i]->model_type;
            return families[i]->build(&builder, families[i]->traits);
        }
        name_list_add(&known, families[i]->model_type);
    }
    if (!json_is_string(type))
        return within_config(&builder, fail(PARE_BAD_INPUT, "the key model_type is missing"));
    return within_config(&builder, fail(PARE_UNSUPPORTED,
                                        "the model_type '%s' is not supported; pare knows %s",
                                        json_string_value(type), known.text));
}
