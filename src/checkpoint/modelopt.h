/* Model Optimizer's unified checkpoint: the settings in hf_quant_config.json and config.json, and
 * the tensors of a quantized layer. Every scale is a multiplier. */
#ifndef PARE_CHECKPOINT_MODELOPT_H
#define PARE_CHECKPOINT_MODELOPT_H

#include "checkpoint/convention.h"

#define MODELOPT_FILE "hf_quant_config.json"
#define MODELOPT_MIXED "MIXED_PRECISION"

struct modelopt_scheme {
    const char *label; /* its quant_algo */
    enum format weights, input;
    /* In config_groups. Model Optimizer leaves them out for most schemes. */
    const char *weight_strategy, *input_strategy;
};

/* NULL if the layout has none for the layer. */
const struct modelopt_scheme *modelopt_scheme(const struct stored_linear *layer);

/* The kv_cache_quant_algo; NULL if there is none for these formats. */
const char *modelopt_cache_label(enum format keys, enum format values);

pare_status modelopt_write_settings(const char *folder, json_t *config,
                                    const struct folder_contents *contents);

#endif
