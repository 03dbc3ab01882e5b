/* A model, dense or quantized. Opening one checks it and maps its files, but loads no weights. */
#ifndef PARE_MODEL_H
#define PARE_MODEL_H

#include "pare/context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pare_model pare_model;

/* `name` is a folder, or a hub id (org/name or org/name@revision), which is downloaded. */
pare_status pare_model_open(pare_model **opened, pare_context *context, const char *name);

/* The same, but a model of a family that pare does not know opens too, by the names and shapes of
 * its tensors. It can be described, exported, and quantized without data. All else refuses it. */
pare_status pare_model_open_tensors(pare_model **opened, pare_context *context, const char *name);

/* And so does a folder that has only the config of a dense model, which can only be described. */
pare_status pare_model_open_config(pare_model **opened, pare_context *context, const char *name);

void pare_model_close(pare_model *model);

typedef struct pare_format_count {
    const char *name; /* a qformat, or a dense type such as "bf16" */
    size_t linears;
} pare_format_count;

/* Its pointers last as long as the model. */
typedef struct pare_model_info {
    const char *family;
    size_t layers, hidden_size, vocabulary, context_length;
    uint64_t parameters;    /* a tied head counts once */
    uint64_t bytes;         /* of the safetensors files */
    double bits_per_weight; /* of all parameters, with their scales */
    const pare_format_count *formats;
    size_t format_count;
    const char *source; /* what pare made it from; NULL if pare did not make it */
    /* The rank of a LoRA adapter, and its base as the adapter names it; else 0 and NULL. */
    size_t adapter_rank;
    const char *adapter_base;
    bool can_run;               /* false if pare knows it only by its tensors */
    const char *layout;         /* "dense", "modelopt", "compressed-tensors" or "gguf" */
    const char *embedding;      /* its format */
    const char *kv_cache;       /* "fp8" or "nvfp4"; NULL if it is exact */
    bool is_uneven;             /* each layer has sizes of its own */
    uint64_t active_parameters; /* without the experts that a token does not meet */
    bool has_weights;           /* if not, only its shape and its parameters are known */
} pare_model_info;

pare_status pare_model_describe(pare_model *model, pare_model_info *info);

#ifdef __cplusplus
}
#endif

#endif
