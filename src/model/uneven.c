#include "model/uneven.h"

#include "model/config.h"
#include "model/narrowing.h"

pare_status uneven_read(struct builder *builder) {
    const json_t *list = json_field(builder->config, BLOCK_CONFIGS);
    struct model *model = builder->model;
    model->is_uneven = list;
    if (list && json_array_size(list) != model->layers)
        return fail(PARE_BAD_INPUT, BLOCK_CONFIGS " must have an entry for each of the %zu layers",
                    model->layers);
    return PARE_OK;
}

/* Other tools write more kinds and keys. Those that are unset change nothing. */
static pare_status refuse_others(const json_t *object, const char *const *known, size_t count) {
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        bool is_known = json_is_null(value) || json_is_false(value);
        for (size_t i = 0; i < count; i++)
            is_known |= strcmp(key, known[i]) == 0;
        if (!is_known)
            return fail(PARE_UNSUPPORTED, "the key %s is not supported", key);
    }
    return PARE_OK;
}

pare_status uneven_section(const json_t **section, bool *is_absent, const struct builder *builder,
                           const struct block_kind *kind) {
    static const char *const sections[] = {"attention", "ffn"};
    static const char *const keys[] = {"no_op", "num_attention_heads", "num_key_value_heads",
                                       "intermediate_size", "weights_precision"};
    const json_t *entry =
        json_array_get(json_field(builder->config, BLOCK_CONFIGS), builder->layer);
    *section = json_field(entry, kind->section);
    if ((entry && !json_is_object(entry)) || (*section && !json_is_object(*section)))
        return fail(PARE_BAD_INPUT, "an entry and its sections must be objects");
    TRY(refuse_others(entry, sections, COUNT_OF(sections)));
    TRY(refuse_others(*section, keys, COUNT_OF(keys)));
    return config_flag(*section, "no_op", is_absent);
}

json_t *uneven_describe(const struct block *block) {
    json_t *section = json_pack("{sb}", "no_op", !block);
    for (size_t i = 0; block && i < block->axis_count; i++)
        if (json_put(section, block->axes[i].key, json_count(axis_units(block, i))) != PARE_OK) {
            json_decref(section);
            return NULL;
        }
    return section;
}
