/* Quantizing a model into a new folder, which appears whole or not at all. */
#ifndef PARE_QUANTIZE_H
#define PARE_QUANTIZE_H

#include "pare/model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pare_calibration_options {
    const char *data;  /* text or JSONL; by default the model writes its own text */
    size_t size;       /* rows; 64 by default */
    size_t seq_length; /* of a row; 512 by default, or the model's context if that is less */
    size_t batch_size; /* rows that run together; changes only speed and memory */
    bool no_pack;      /* one document a row, in place of one stream cut into rows */
} pare_calibration_options;

typedef struct pare_quantize_options {
    const char *output;
    bool overwrite;
    const char *qformat;   /* "nvfp4" (the default), "w4a16_nvfp4" or "fp8" */
    const char *algorithm; /* "max"; by default, the one that `effort` picks */
    const char *effort;    /* "fast", "default" or "best" */
    pare_names include;    /* globs over module names; all linear layers but the head by default */
    pare_names exclude;
    pare_calibration_options calibration;
    uint64_t seed;
    uint64_t max_shard_bytes; /* 5 GB by default */
    bool no_verify;           /* skip the comparison with the source */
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
} pare_quantize_result;

/* Refuses what can be refused without a model, and so before a download. */
pare_status pare_quantize_check(const pare_quantize_options *options);

pare_status pare_quantize(pare_model *model, const pare_quantize_options *options,
                          pare_quantize_result *result);

#ifdef __cplusplus
}
#endif

#endif
