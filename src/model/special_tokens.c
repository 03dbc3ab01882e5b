#include "model/special_tokens.h"

#include <math.h>

/* Configs made from defaults can name ids that the model does not have; those count as none. */
static pare_status read_token(int32_t *id, const json_t *value, const char *key,
                              const struct model *model) {
    double number = value && !json_is_null(value) ? json_number_value(value) : NO_TOKEN;
    if (number != NO_TOKEN && (!json_is_number(value) || number != floor(number)))
        return fail(PARE_BAD_INPUT, "%s must hold whole numbers", key);
    *id = number >= 0 && number < (double)model->vocabulary ? (int32_t)number : NO_TOKEN;
    return PARE_OK;
}

static pare_status add_stop(struct special_tokens *special, int32_t id) {
    if (special->eos == NO_TOKEN)
        special->eos = id;
    return id == NO_TOKEN ? PARE_OK : tokens_append(&special->stop_ids, &id, 1);
}

static pare_status add_from(struct special_tokens *special, const json_t *config,
                            const struct model *model) {
    if (special->bos == NO_TOKEN)
        TRY(read_token(&special->bos, json_field(config, "bos_token_id"), "bos_token_id", model));
    const json_t *ends = json_field(config, "eos_token_id");
    bool listed = json_is_array(ends);
    for (size_t i = 0; i < (listed ? json_array_size(ends) : 1); i++) {
        int32_t id;
        TRY(read_token(&id, listed ? json_array_get(ends, i) : ends, "eos_token_id", model));
        TRY(add_stop(special, id));
    }
    return PARE_OK;
}

pare_status special_tokens_read(struct special_tokens *special, const struct model *model,
                                const struct tokenizer *tokenizer) {
    *special = (struct special_tokens){.bos = tokenizer_bos(tokenizer), .eos = NO_TOKEN};
    TRY(add_stop(special, tokenizer_eos(tokenizer)));
    json_t *generation = json_incref(tokenizer_generation(tokenizer));
    if (!generation)
        TRY(checkpoint_optional_json(&model->checkpoint, "generation_config.json", &generation));
    pare_status status = add_from(special, generation, model);
    json_decref(generation);
    TRY(error_within(status, "%s/generation_config.json", model->checkpoint.name));
    status = add_from(special, model->checkpoint.config, model);
    if (status == PARE_OK)
        status = add_from(special, json_field(model->checkpoint.config, "text_config"), model);
    return error_within(status, "%s/config.json", model->checkpoint.name);
}
