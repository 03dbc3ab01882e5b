/* The layout of compressed-tensors, which llm-compressor writes. All settings are in config.json,
 * where groups of targets each describe their weights and inputs by "arguments". */
#ifndef PARE_CHECKPOINT_COMPRESSED_H
#define PARE_CHECKPOINT_COMPRESSED_H

#include "checkpoint/convention.h"

/* Q4_0 and Q8_0 are plain integers in groups of 32. Any other rounding comes back as it is. */
struct rounding compressed_equivalent(struct rounding rounding);

bool compressed_holds(struct rounding rounding, bool is_input);

/* null for a dense format. The layout must hold the rounding. */
json_t *compressed_arguments(struct rounding rounding, bool is_input);

/* NULL gives a dense rounding. */
pare_status compressed_read_arguments(struct rounding *rounding, const json_t *arguments,
                                      bool is_input);

/* Such as "pack-quantized". */
const char *compressed_format(struct rounding weights, struct rounding input);

/* The name that transformers gives a module whose tensors have an older one; else empty. */
pare_status compressed_alias(char alias[static PATH_MAX], const char *module);

/* The layer whose formats make the first group, by which transformers decodes all experts. It is
 * an expert if one is quantized, and NULL if nothing is. */
const struct stored_linear *compressed_lead(const struct stored_linear *layers, size_t count);

pare_status compressed_write_settings(const char *folder, json_t *config,
                                      const struct folder_contents *contents);

#endif
