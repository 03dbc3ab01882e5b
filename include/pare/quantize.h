/* Quantizing a model into a new folder, which appears whole or not at all. */
#ifndef PARE_QUANTIZE_H
#define PARE_QUANTIZE_H

#include "pare/model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pare_calibration_options {
    const char *data;       /* a data name; by default the model writes its own text */
    size_t size;            /* rows; 64 by default */
    size_t seq_length;      /* of a row; 512 by default, or the model's context if that is less */
    size_t batch_size;      /* rows that run together; changes only speed and memory */
    bool no_pack;           /* one document a row, in place of one stream cut into rows */
    bool answers_only;      /* of a chat, weights are fitted for the assistant's tokens */
    const char *text_field; /* of the records of `data`, as in pare_data_options */
} pare_calibration_options;

typedef struct pare_quantize_options {
    const char *output;
    bool overwrite;
    const char *qformat;   /* a preset; "nvfp4" by default */
    const char *algorithm; /* steps joined by "+"; by default those that `effort` picks */
    const char *effort;    /* "fast", "default" or "best" */
    pare_names include;    /* globs over module names; all linear layers but the head by default */
    pare_names exclude;
    pare_calibration_options calibration;
    uint64_t seed;
    uint64_t max_shard_bytes; /* 5 GB by default */
    bool no_verify;           /* skip the comparison with the source */

    const char *to; /* "modelopt", "compressed-tensors" or "gguf"; by default the first that fits */
    const char *runtime; /* in place of `to`: "vllm", "trtllm", "transformers" or "llama.cpp" */
    size_t group_size;   /* of integer weights; 128 by default */
    const char *head_qformat, *embedding_qformat; /* "none" by default, except in ggml's formats */
    const char *kv_cache_qformat; /* "none" (the default), "fp8", "nvfp4", or either with "_cast" */
    pare_names layer_qformats;    /* "GLOB=FMT" for selected layers; the last that matches holds */
    /* With one of the two, each fused group gets `qformat`, or a wider one, or stays dense. */
    double target_bits;     /* for each weight of the selected layers, scales included */
    uint64_t target_bytes;  /* of all tensors */
    pare_names candidates;  /* the wider qformats; by default those that runtimes mix with it */
    bool keep_latents;      /* store the values before rounding, for training to start from */
    bool no_rounding;       /* write a dense model, with the algorithm's folds alone */
    bool dry_run;           /* stop at the estimates */
    size_t tensor_parallel; /* refuse formats whose groups so many GPUs could not share */
} pare_quantize_options;

typedef struct pare_quantize_result {
    const char *qformat, *algorithm;
    uint64_t bytes, source_bytes; /* of the safetensors files */
    uint64_t parameters;
    double bits_per_weight;
    size_t quantized_layers;
    size_t calibration_rows, calibration_tokens; /* 0 if there was nothing to calibrate */
    double seconds;
    /* The written files against the source, on held-out rows: */
    size_t verified_tokens; /* 0 if that was skipped */
    double kl, top1_agreement;
    bool collapsed; /* the KL is so large that the model is of no use */

    const char *layout;
    size_t resumed_blocks; /* that an earlier run had finished */
    /* From before the work. A dry run sets nothing else but names, counts and `source_bytes`. */
    uint64_t expected_memory_bytes, expected_disk_bytes, expected_output_bytes;
    double expected_seconds;
} pare_quantize_result;

/* A name that `qformat` takes. */
typedef struct pare_qformat {
    const char *name;
    bool is_preset; /* another format's alias, or that for some layers or with an algorithm */
    char meaning[192];
} pare_qformat;

/* Counts from 0, with the presets last. Returns false past the end. */
bool pare_qformat_at(size_t index, pare_qformat *qformat);

/* Refuses what can be refused without a model, and so before a download. */
pare_status pare_quantize_check(const pare_quantize_options *options);

pare_status pare_quantize(pare_model *model, const pare_quantize_options *options,
                          pare_quantize_result *result);

#ifdef __cplusplus
}
#endif

#endif
