#include "model/special_tokens.h"

/* Configs made from defaults can name ids that the model does not have. */
static int32_t token_from(const json_t *value, const struct model *model) {
    json_int_t id = json_is_integer(value) ? json_integer_value(value) : NO_TOKEN;
    return id >= 0 && (size_t)id < model->vocabulary ? (int32_t)id : NO_TOKEN;
}

static pare_status add_stop(struct special_tokens *special, int32_t id) {
    if (special->eos == NO_TOKEN)
        special->eos = id;
    return id == NO_TOKEN ? PARE_OK : tokens_append(&special->stop_ids, &id, 1);
}

static pare_status add_from(struct special_tokens *special, const json_t *config,
                            const struct model *model) {
    if (special->bos == NO_TOKEN)
        special->bos = token_from(json_field(config, "bos_token_id"), model);
    const json_t *ends = json_field(config, "eos_token_id");
    for (size_t i = 0; i < json_array_size(ends); i++)
        TRY(add_stop(special, token_from(json_array_get(ends, i), model)));
    return add_stop(special, token_from(ends, model));
}

pare_status special_tokens_read(struct special_tokens *special, const struct model *model,
                                const struct tokenizer *tokenizer) {
    *special = (struct special_tokens){.bos = tokenizer_bos(tokenizer), .eos = NO_TOKEN};
    TRY(add_stop(special, tokenizer_eos(tokenizer)));
    json_t *generation;
    TRY(checkpoint_optional_json(&model->checkpoint, "generation_config.json", &generation));
    pare_status status = add_from(special, generation, model);
    json_decref(generation);
    TRY(status);
    TRY(add_from(special, model->checkpoint.config, model));
    return add_from(special, json_field(model->checkpoint.config, "text_config"), model);
}
