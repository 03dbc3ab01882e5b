/* GGUF, llama.cpp's file of weights, settings and tokenizer. docs/gguf.md describes what it holds.
 */
#ifndef PARE_CHECKPOINT_GGUF_GGUF_H
#define PARE_CHECKPOINT_GGUF_GGUF_H

#include "checkpoint/stored_linear.h"
#include "pare/context.h"

/* Fails if GGUF cannot hold a layer's codes and scales exactly, and tells of whatever else is lost.
 * The layers need no codes. */
pare_status gguf_check_layers(const struct stored_linear *layers, size_t count,
                              const pare_reporter *reporter);

/* Of a layer's blocks and scales. One that GGUF cannot hold counts as it is in memory. */
uint64_t gguf_layer_bytes(const struct stored_linear *layer);

#endif
