/* Training a model into a new folder, which appears whole or not at all. On a quantized model it is
 * QAT; with a teacher or cached logits, distillation; with a rank, LoRA. Progress is kept in
 * OUTPUT.partial, and the same call goes on from there. */
#ifndef PARE_TRAIN_H
#define PARE_TRAIN_H

#include "pare/data.h"
#include "pare/model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pare_optimizer_options {
    const char *name;         /* "adamw" (the default) or "adamw8bit" */
    pare_number lr;           /* the peak; by default it follows the size of the model's weights */
    double min_lr;            /* where the schedule ends */
    const char *schedule;     /* "cosine" (the default), "linear" or "constant" */
    pare_amount warmup_steps; /* 5% of the steps by default */
    pare_number beta1, beta2; /* 0.9 and 0.95 by default */
    pare_number epsilon;      /* 1e-8 by default */
    double weight_decay;      /* of matrices */
    pare_number clip;         /* the largest norm of the gradient; 1 by default, 0 for no limit */
    bool offload;             /* map the optimizer's state from the disk */
    size_t decay_steps;       /* where min_lr is reached, the warm-up included; 0 for the end */
} pare_optimizer_options;

typedef struct pare_lora_options {
    size_t rank;        /* 0 for no adapters */
    pare_number alpha;  /* the rank by default */
    pare_names targets; /* globs over module names; all linear layers but the head by default */
    bool merge;         /* write a whole model in place of an adapter */
} pare_lora_options;

/* The products of the linear layers in FP8; docs/fp8.md has the rules. Names take any letter case.
 */
typedef struct pare_fp8_options {
    const char *format; /* "e4m3" or "hybrid"; NULL for no FP8 */
    const char *recipe; /* "blockwise" (the default), "tensorwise", "delayed" or "mxfp8" */
    const char *scales; /* of blockwise: "power-of-two" (the default) or "fp32" */
    size_t history;     /* the updates that delayed scales look back over; 1,024 by default */
    pare_amount margin; /* the powers of two that they leave spare */
    bool param;         /* hold the weights only in FP8, beside the optimizer's masters */
    pare_amount first_layers, last_layers; /* that stay in high precision */
    pare_names config; /* in place of most of these: "KEY=VALUE" by the keys of NeMo-RL's fp8_cfg */
} pare_fp8_options;

/* How the ranks of a job divide it; docs/ranks.md has the rules. An axis is 1 by default, and the
 * ranks that the first three leave over divide the rows. */
typedef struct pare_parallel_options {
    const char *backend; /* "ddp" (the default), "zero1" or "fsdp" */
    size_t tp, cp, pp;   /* the ranks that divide each layer, each row, and the layers */
    size_t ep;           /* and those of a stage that divide the experts */
} pare_parallel_options;

typedef struct pare_train_options { // NOLINT(*.Padding): fields are only ever added at the end
    const char *output;
    bool overwrite;
    pare_data_options data;
    uint64_t seed;

    pare_model *teacher;     /* from the same context, and with the same tokens */
    const char *logits;      /* a cache that stands in for the teacher */
    pare_number temperature; /* 1 by default, or the cache's */
    double ce_weight;        /* the loss is this much cross-entropy, and the rest distillation */

    pare_amount steps;       /* by default, enough for `epochs` */
    size_t epochs;           /* 1 by default */
    size_t batch_size;       /* rows in a step */
    size_t micro_batch_size; /* rows that run together; changes only speed and memory */
    bool no_shuffle;
    bool recompute; /* keep only each block's input for the backward pass */
    pare_optimizer_options optimizer;

    /* Globs over the names of tensors. All are trained by default, but for the embedding and the
     * head in QAD. */
    pare_names trainable, frozen;
    bool learn_scales;    /* also train the block scales of quantized weights */
    pare_number scale_lr; /* for their base-2 logarithms */
    pare_lora_options lora;

    size_t eval_every, save_every; /* in steps */
    const char *keep;              /* "best" (the default) on held-out rows, or "last" */
    bool keep_latents;             /* store the unrounded weights too, for later training */
    uint64_t max_shard_bytes;      /* 5 GB by default */

    /* If given, routers are trained, with this much of a loss that keeps experts evenly busy. */
    pare_number balance_weight;
    pare_fp8_options fp8;
    pare_parallel_options parallel;
    bool dry_run; /* read the data, and stop at the estimates; it writes no output */
} pare_train_options;

/* Means over the held-out targets, in nats. */
typedef struct pare_checkpoint_score {
    size_t step;
    double loss;
    double kl; /* from the teacher, if there is one */
} pare_checkpoint_score;

typedef struct pare_training {
    const char *method; /* "sft", "kd", "qat", "qad", "lora" or "qlora" */
    size_t steps;
    const double *losses; /* one for each step */
    double lr;
    uint64_t trainable_parameters, tokens;
    size_t resumed_from;      /* the steps that earlier calls had made */
    double seconds;           /* of this call */
    double tokens_per_second; /* of its steps; 0 if it made none */
    uint64_t memory_bytes;    /* as predicted */

    const pare_checkpoint_score *scores; /* from step 0 on; none if nothing was held out */
    size_t score_count;
    bool has_kl;
    size_t kept_step;

    /* After a merge with held-out rows: the merged model's scores, and KL(adapter || merged). */
    bool merge_was_measured;
    pare_checkpoint_score merged;
    double merge_kl;

    size_t ranks;
    uint64_t
        sent_bytes; /* by this rank in this call's steps, if sums and gathers go round a ring */

    /* From before the work. A dry run also sets `method`, `lr`, `trainable_parameters` and
     * `memory_bytes`. Both estimates are 0 if the output is there already, and the time also for
     * a real run that takes only a moment. */
    size_t planned_steps;
    double expected_seconds;
} pare_training;

/* Refuses what can be refused without a model, and so before a download. `with_teacher` tells
 * whether there will be one. */
pare_status pare_train_check(const pare_train_options *options, bool with_teacher);

/* Stopped by the reporter, it saves its progress first. */
pare_status pare_train(pare_model *model, const pare_train_options *options,
                       pare_training **training);
void pare_training_free(pare_training *training);

#ifdef __cplusplus
}
#endif

#endif
