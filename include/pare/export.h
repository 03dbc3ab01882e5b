/* Writing a model in another layout, into a folder that appears whole or not at all. */
#ifndef PARE_EXPORT_H
#define PARE_EXPORT_H

#include "pare/model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pare_export_options {
    const char *output;
    bool overwrite;
    /* "dense", "modelopt", "compressed-tensors", "gguf", or "auto" for what pare_quantize picks */
    const char *to;
    const char *dtype;        /* "bf16", "f16" or "f32"; the model's own by default */
    uint64_t max_shard_bytes; /* 5 GB by default */
    const char *runtime; /* in place of `to`: "vllm", "trtllm", "transformers" or "llama.cpp" */
} pare_export_options;

typedef struct pare_export_result {
    uint64_t bytes; /* of the files that hold the tensors */
    const char *layout;
} pare_export_result;

/* Refuses what can be refused without a model, and so before a download. */
pare_status pare_export_check(const pare_export_options *options);

pare_status pare_export(pare_model *model, const pare_export_options *options,
                        pare_export_result *result);

#ifdef __cplusplus
}
#endif

#endif
