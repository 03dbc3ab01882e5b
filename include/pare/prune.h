/* Pruning a model into a new folder, which appears whole or not at all. docs/pruning.md describes
 * the methods. */
#ifndef PARE_PRUNE_H
#define PARE_PRUNE_H

#include "pare/quantize.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An amount, or a share of the source's. A value of 0 is not given. */
typedef struct pare_limit {
    double value;
    bool is_share;
} pare_limit;

typedef struct pare_limits {
    const pare_limit *items;
    size_t count;
} pare_limits;

typedef struct pare_prune_options {
    const char *output;
    bool overwrite;
    const char *method; /* "minitron" (the default) or "puzzle" */
    const char *shape;  /* a JSON object of sizes, in place of a search */
    /* Upper bounds, in any mix. Puzzle's default is 75% of the parameters. */
    pare_limit target_params, target_active_params;
    pare_limit target_memory_mb;  /* MiB of weights and KV cache, at two bytes a value */
    pare_limit target_latency_ms; /* of a decoding step on this device; Puzzle only */
    size_t inference_batch_size;  /* for those two; 1 by default */
    size_t inference_seq_length;  /* by default that of calibration */

    bool no_refit;      /* plain Minitron: the surviving weights stay as they are */
    const char *effort; /* of the refit: "fast", "default" or "best" */
    pare_calibration_options calibration;
    const char *cache; /* a folder that keeps statistics and scores for later runs */

    /* What a search may cut. */
    pare_number max_width_pruning; /* of any width; 0.75 by default */
    pare_number max_depth_pruning; /* 0.5 by default */
    size_t divisor;                /* of channel counts; by default it follows their size */
    pare_names keep;               /* keys of a shape that stay whole */
    /* How it chooses. */
    size_t
        score_size; /* held-out rows for single cuts, 4 by default; finalists get twice as many */
    size_t top_k;   /* finalists; 8 by default */
    const char *score_task, *score_data; /* an evaluation task for the finalists, in place of KL */
    pare_number score_fraction;

    /* Puzzle only. */
    pare_limits widths;  /* hidden sizes to try; the source's by default */
    pare_limits sweep;   /* more values of the one target to list solutions for */
    size_t solutions;    /* diverse ones for each width; 3 by default */
    bool distill_blocks; /* tune each variant before it is scored, and the result too */

    uint64_t seed;
    uint64_t max_shard_bytes; /* 5 GB by default */
    bool no_verify;           /* skip the comparison of the written files with the source */
    bool dry_run;             /* stop at the costs */

    /* Puzzle only: fill `cache` with the statistics and the libraries of `widths`, and stop.
     * Targets are not used. `output` may be NULL; it gets the scores, and no model. */
    bool score_only;
} pare_prune_options;

typedef struct pare_costs {
    uint64_t parameters, active_parameters;
    double memory_mb;
    double latency_ms; /* 0 without a latency target */
} pare_costs;

/* Its pointers last as long as the model. */
typedef struct pare_prune_result {
    const char *method;
    pare_costs source;
    pare_costs costs;  /* in a dry run of a search, those of the smallest shape */
    const char *shape; /* JSON that the option of this name takes */
    bool is_uneven;
    const char *runtimes; /* that load the result, such as "transformers, llama.cpp" */
    uint64_t expected_disk_bytes;
    /* A dry run sets none of the rest. */
    const char *refit;  /* what was kept: "none", "solved", "fitted" or "tuned" */
    const char *search; /* a JSON object of the finalists and the sweep; NULL for a given shape */
    uint64_t bytes;
    size_t calibration_rows, calibration_tokens;
    double seconds;
    /* The written files against the source, on held-out rows: */
    size_t verified_tokens; /* 0 if that was skipped */
    double kl, top1_agreement;
    double plain_kl; /* of the same sizes without refit; 0 with no_refit */
    /* Puzzle: those that the cache lacked. Besides it, score_only sets the method, the source, the
     * disk, the calibration's sizes and the seconds. */
    size_t scored_variants;
} pare_prune_result;

/* Refuses what can be refused without a model, and so before a download. */
pare_status pare_prune_check(const pare_prune_options *options);

pare_status pare_prune(pare_model *model, const pare_prune_options *options,
                       pare_prune_result *result);

#ifdef __cplusplus
}
#endif

#endif
