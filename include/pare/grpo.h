/* Reinforcement learning by GRPO, into a new folder that appears whole or not at all. Progress is
 * kept in OUTPUT.partial, and the same call goes on from there. docs/grpo.md has the method. */
#ifndef PARE_GRPO_H
#define PARE_GRPO_H

#include "pare/train.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pare_prompt_options {
    const char *data;         /* records with `messages`, `prompt` or `question`, and `answer` */
    const char *text_field;   /* holds the prompt, in place of those */
    const char *answer_field; /* and this the answer */
    size_t samples;           /* the first so many prompts; all by default */
    const char *eval_data;    /* by default, some prompts of `data` are set aside */
    size_t eval_samples;      /* held-out prompts; 64 by default */
    bool no_eval;
    const char *system;          /* the system turn of chats that have none */
    const char *prompt_template; /* the user's last turn takes the place of its {} */
    bool no_chat;                /* give the model the bare text */
    size_t max_tokens;           /* a longer prompt is dropped; 1,024 by default */
} pare_prompt_options;

typedef struct pare_rollout_options {
    const char *format;                    /* "full" (the default), "fp8" or "nvfp4" */
    pare_amount first_layers, last_layers; /* that stay in full precision */
    size_t group_size;                     /* completions of each prompt; 8 by default */
    size_t max_tokens;                     /* of each; 256 by default */
    pare_number temperature;               /* 1 by default */
    pare_number eval_temperature;          /* of held-out prompts; the same by default */
} pare_rollout_options;

typedef struct pare_policy_loss_options {
    bool no_leave_one_out;                      /* a completion counts in its own baseline */
    bool no_normalize_rewards;                  /* advantages are not divided by the deviation */
    pare_number ratio_clip_min, ratio_clip_max; /* 0.2 by default */
    pare_number ratio_clip_c;                   /* the dual clip; none by default */
    pare_number kl_penalty;                     /* 0.01 by default */
    const char *kl_type;                        /* "k3" (the default), "k1" or "k2" */
    const char *average;                        /* over each "token" (the default) or "sequence" */
    /* "none", "plain", "tis", "icepop" or "seq-mask-tis". By default "tis" if the rollouts or the
     * training are in low precision, and else "none". */
    const char *importance_sampling;
    pare_number importance_min, importance_max;
    bool mask_truncated; /* learn nothing from completions that reach max_tokens */
} pare_policy_loss_options;

typedef struct pare_packing_options {
    /* "modified_first_fit_decreasing" (the default), "concatenative", "first_fit_decreasing" or
     * "first_fit_shuffle" */
    const char *algorithm;
    size_t tokens;       /* in a micro-batch; 1,024 by default, or what one completion needs */
    size_t pad_multiple; /* of each sequence */
} pare_packing_options;

typedef struct pare_grpo_options {
    const char *output;
    bool overwrite;
    uint64_t seed;
    pare_prompt_options prompts;
    const char *reward;         /* "math", "exact", or a command for /bin/sh */
    pare_number reward_timeout; /* of a command, in seconds for each completion; 10 by default */
    pare_rollout_options rollout;
    pare_policy_loss_options loss;
    pare_packing_options packing;

    pare_amount steps; /* by default, enough for `epochs` */
    size_t epochs;     /* 1 by default */
    size_t batch_size; /* prompts in a step; 4 by default */
    size_t updates;    /* in a step, each from its share of the prompts; 1 by default */

    /* These are as for pare_train. But by default the schedule is constant and has no warm-up,
     * beta2 is 0.999, and the rate is a quarter. */
    bool no_shuffle, recompute;
    pare_optimizer_options optimizer;
    pare_names trainable, frozen;
    pare_lora_options lora;
    pare_fp8_options fp8;
    size_t eval_every, save_every;
    const char *keep;
    uint64_t max_shard_bytes;
    pare_parallel_options parallel;
    size_t rollout_tp; /* the ranks that divide each layer while sampling; 1 by default */
} pare_grpo_options;

/* Means over one step's completions, or over their tokens. */
typedef struct pare_grpo_step {
    double reward, length, loss, entropy;
    double kl; /* from the model as it came; 0 without a penalty */
    double token_mult_prob_error, gen_kl_error;
} pare_grpo_step;

typedef struct pare_reward_score {
    size_t step;
    double reward, length;
} pare_reward_score;

typedef struct pare_reinforcement {
    size_t steps;
    const pare_grpo_step *history; /* one for each step */
    double lr;
    uint64_t trainable_parameters;
    uint64_t tokens; /* that were sampled */
    size_t reward_timeouts;
    size_t resumed_from;     /* the steps that earlier calls had made */
    double seconds;          /* of this call */
    double seconds_per_step; /* of its steps, without scoring and saving; 0 if it made none */
    uint64_t memory_bytes;   /* as predicted */

    const pare_reward_score *scores; /* on held-out prompts, from step 0 on; there may be none */
    size_t score_count;
    size_t kept_step;
    bool merge_was_measured;
    pare_reward_score merged;
} pare_reinforcement;

/* Refuses what can be refused without a model, and so before a download. */
pare_status pare_grpo_check(const pare_grpo_options *options);

/* Stopped by the reporter, it saves its progress first. */
pare_status pare_grpo(pare_model *model, const pare_grpo_options *options,
                      pare_reinforcement **result);
void pare_reinforcement_free(pare_reinforcement *result);

#ifdef __cplusplus
}
#endif

#endif
