/* The keys of a new file. */
#ifndef PARE_CHECKPOINT_GGUF_KEYS_H
#define PARE_CHECKPOINT_GGUF_KEYS_H

#include "checkpoint/gguf/gguf.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/gguf/source.h"

/* Where llama.cpp cannot do without a block, the file has a small one of zeros. */
struct gguf_layer layer_in_file(const struct gguf_model *model, size_t layer);

pare_status find_architecture(const struct architecture **architecture,
                              const struct gguf_model *model);

/* One over the square of the scale that llama.cpp gives Gemma 3's attention. */
size_t gemma_query_divisor(size_t layers, size_t width, size_t heads, size_t head_size);

void add_model_keys(struct header *header, const struct gguf_model *model,
                    const struct architecture *architecture);

/* Fails where llama.cpp would tokenize otherwise than the source. */
pare_status add_tokenizer_keys(struct header *header, const struct gguf_model *model);

/* In place of both, for a model that comes from a GGUF file. */
void copy_keys(struct header *header, const struct gguf_file *file);

/* The last keys, which say how the layers are quantized. */
void add_type_keys(struct header *header, const struct checkpoint_plan *plan,
                   enum format dense_format);

#endif
