/* A family maps the keys of a config and the names of tensors onto blocks. */
#ifndef PARE_MODEL_FAMILY_H
#define PARE_MODEL_FAMILY_H

#include "model/builder.h"

struct outline;

struct family {
    const char *model_type;
    pare_status (*build)(struct builder *builder, const void *traits);
    const void *traits; /* for a function that serves several families */
    /* Mends the keys that are the family's own, in a config that has an outline's sizes. */
    pare_status (*restate)(json_t *config, struct outline *, const void *traits);
    /* A model of it that pare cannot run still opens by its tensors, as one of no family does. */
    bool falls_back;
};

config_check family_check;
config_check family_check_named; /* passes any model_type */

pare_status family_find(const struct family **family, const json_t *config);
bool family_is_known(const json_t *config);

/* The language model's, also inside a multimodal wrapper. */
const json_t *language_config(const json_t *config);

static inline bool model_is_multimodal(const struct model *model) {
    return language_config(model->checkpoint.config) != model->checkpoint.config;
}

/* Fills in a model whose checkpoint is open. */
pare_status family_build(struct model *model, const pare_reporter *reporter);

/* Returns `status`. If that is a failure, first puts the config's path before its message. */
pare_status within_config(const struct builder *builder, pare_status status);

extern const struct family llama_family, mistral_family, ministral_family, qwen2_family,
    qwen3_family, mixtral_family, qwen3_moe_family, qwen3_next_family, qwen3_5_family,
    qwen3_5_moe_family, gemma3_family, nemotron_h_family;

#endif
