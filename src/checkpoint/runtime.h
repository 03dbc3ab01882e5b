/* What the runtimes that read Hugging Face folders make of a layer. docs/runtimes.md says which
 * versions this follows, and how each entry was checked. */
#ifndef PARE_CHECKPOINT_RUNTIME_H
#define PARE_CHECKPOINT_RUNTIME_H

#include "checkpoint/layout.h"

enum runtime {
    RUNTIME_VLLM,
    RUNTIME_TRTLLM,
    RUNTIME_TRANSFORMERS,
    RUNTIME_LLAMA_CPP,
};

/* From the worst to the best. */
enum service {
    SERVICE_REFUSED,
    SERVICE_ROUNDS_INPUTS, /* that the file leaves exact */
    SERVICE_EXACT_INPUTS,  /* that the file rounds */
    SERVICE_FAITHFUL,
};

/* The layout must hold the layer. */
enum service runtime_service(enum runtime runtime, enum layout layout,
                             const struct stored_linear *layer);

/* transformers looks for all experts in one format, and makes up random weights for those that it
 * misses. Returns the first such, or NULL. */
const struct stored_linear *transformers_stray_expert(const struct stored_linear *layers,
                                                      size_t count);

#endif
