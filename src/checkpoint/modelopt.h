/* Model Optimizer's unified checkpoint: the settings in hf_quant_config.json and config.json, and
 * the tensors of a quantized layer. Every scale is a multiplier. */
#ifndef PARE_CHECKPOINT_MODELOPT_H
#define PARE_CHECKPOINT_MODELOPT_H

#include "checkpoint/checkpoint.h"

#define MODELOPT_FILE "hf_quant_config.json"

/* The tensors of one layer, by their names after the module's. NULL where a scheme has none. */
struct modelopt_parts {
    const char *codes, *block_scales, *scale, *input_scale;
};

struct modelopt_parts modelopt_parts(const struct scheme *scheme);

/* Whether a tensor of this name, after its module's, only serves quantization. */
bool modelopt_is_scale(const char *part);

/* Sets checkpoint->quantization. Refuses other layouts. */
pare_status modelopt_read_settings(struct checkpoint *checkpoint, const pare_reporter *reporter);

/* `linear` comes with its module and its size. Its scheme stays NULL if it is dense. */
pare_status modelopt_read_linear(struct checkpoint *checkpoint, struct stored_linear *linear);

/* Whether a runtime that reads the settings expects the module to be quantized. */
bool modelopt_promises_codes(const struct checkpoint *checkpoint, const char *module);

/* Writes MODELOPT_FILE into `folder`, and adds the same settings to `config`. */
pare_status modelopt_write_settings(const char *folder, json_t *config, const struct scheme *scheme,
                                    json_t *excluded_modules);

#endif
