#include "model/uneven.h"

#include "model/config.h"
#include "model/family.h"
#include "model/narrowing.h"

static const char *const sections[] = {"attention", "linear_attention", "ffn", "moe"};

static const json_t *entry_of(const json_t *config, size_t layer) {
    return json_array_get(json_field(config, BLOCK_CONFIGS), layer);
}

static bool says_absent(const json_t *section) {
    return json_is_true(json_field(section, "no_op"));
}

/* Other tools write more kinds and keys. Those that are unset change nothing. */
static pare_status refuse_others(const json_t *object, const char *const *known, size_t count) {
    const char *key;
    const json_t *value;
    if (object && !json_is_object(object))
        return fail(PARE_BAD_INPUT, "an entry and its sections must be objects");
    json_object_foreach((json_t *)object, key, value) {
        bool is_known = json_is_null(value) || json_is_false(value);
        for (size_t i = 0; i < count; i++)
            is_known |= known[i] && strcmp(key, known[i]) == 0;
        if (!is_known)
            return fail(PARE_UNSUPPORTED, "the key %s is not supported", key);
    }
    return PARE_OK;
}

pare_status uneven_read(struct builder *builder) {
    const json_t *list = json_field(builder->config, BLOCK_CONFIGS);
    struct model *model = builder->model;
    model->is_uneven = list;
    if (list && json_array_size(list) != model->layers)
        return fail(PARE_BAD_INPUT, BLOCK_CONFIGS " must have an entry for each of the %zu layers",
                    model->layers);
    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(error_within(refuse_others(json_array_get(list, i), sections, COUNT_OF(sections)),
                         BLOCK_CONFIGS "[%zu]", i));
    return PARE_OK;
}

pare_status within_entry(const struct builder *builder, pare_status status) {
    return within_config(builder, error_within(status, BLOCK_CONFIGS "[%zu]", builder->layer));
}

pare_status uneven_check(struct builder *builder) {
    const struct model *model = builder->model;
    size_t next = 0;
    for (builder->layer = 0; model->is_uneven && builder->layer < model->layers; builder->layer++) {
        const json_t *entry = entry_of(builder->config, builder->layer);
        const char *known[2 * COUNT_OF(sections)] = {0};
        size_t count = 0;
        while (next < model->block_count && model->blocks[next]->layer == builder->layer)
            known[count++] = model->blocks[next++]->kind->section;
        for (size_t i = 0; i < COUNT_OF(sections); i++)
            if (says_absent(json_field(entry, sections[i])))
                known[count++] = sections[i];
        TRY(within_entry(builder, refuse_others(entry, known, count)));
    }
    return PARE_OK;
}

static pare_status read_section(bool *is_absent, const json_t *section,
                                const struct own_size *sizes, size_t count) {
    const char *known[2 + MAX_AXES] = {"no_op", "weights_precision"};
    for (size_t i = 0; i < count; i++)
        known[2 + i] = sizes[i].key;
    TRY(refuse_others(section, known, COUNT_OF(known)));
    for (size_t i = 0; section && i < count && sizes[i].key; i++)
        TRY(config_integer(section, sizes[i].key, sizes[i].size, 1, sizes[i].most));
    return config_flag(section, "no_op", is_absent);
}

pare_status uneven_section(bool *is_absent, const struct builder *builder,
                           const struct block_kind *kind, const struct own_size *sizes,
                           size_t count) {
    const json_t *section = json_field(entry_of(builder->config, builder->layer), kind->section);
    *is_absent = false;
    return within_entry(builder, read_section(is_absent, section, sizes, count));
}

json_t *uneven_describe(const struct block *block) {
    json_t *section = json_pack("{sb}", "no_op", !block);
    for (size_t i = 0; block && i < block->axis_count; i++)
        if (json_put(section, block->axes[i].key, json_count(axis_stated(block, i))) != PARE_OK) {
            json_decref(section);
            return NULL;
        }
    return section;
}

json_t *uneven_describe_absent(const struct model *model, size_t layer) {
    const json_t *entry = entry_of(language_config(model->checkpoint.config), layer);
    json_t *absent = json_object();
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        if (says_absent(json_field(entry, sections[i])) &&
            json_put(absent, sections[i], uneven_describe(NULL)) != PARE_OK) {
            json_decref(absent);
            return NULL;
        }
    return absent;
}
