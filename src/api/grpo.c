#include <omp.h>

#include "api/training.h"
#include "base/report.h"
#include "base/utf8.h"
#include "model/walker.h"
#include "rl/grpo.h"

#define MAX_EPISODES ((size_t)1 << 16)
#define MAX_PAD_MULTIPLE ((size_t)1 << 12)
#define MAX_PACK_TOKENS ((size_t)1 << 22)
#define RATE_CUT 4

static void fall_back(pare_number *number, double value) {
    if (!number->given)
        *number = given(value);
}

static size_t count_or(size_t count, size_t otherwise) {
    return count ? count : otherwise;
}

/* Also gives the name its usual spelling. */
static pare_status choose(size_t *index, const char *option, const char **name,
                          const char *const *choices) {
    TRY(check_choice(index, option, *name, choices));
    *name = choices[*index];
    return PARE_OK;
}

static pare_status check_text(const char *option, const char *text) {
    if (!text || utf8_valid_prefix(text, strlen(text)) == strlen(text))
        return PARE_OK;
    return fail(PARE_BAD_OPTION, "%s is not valid UTF-8", option);
}

static pare_status resolve_prompts(pare_prompt_options *prompts) {
    TRY(refuse_if(!prompts->data, "there are no prompts to learn from; give data"));
    TRY(check_text("system", prompts->system));
    TRY(check_text("prompt-template", prompts->prompt_template));
    TRY(refuse_if(prompts->prompt_template && !frame_mark(prompts->prompt_template),
                  "prompt-template must hold a bare {}, where the prompt goes"));
    TRY(refuse_if(prompts->system && prompts->no_chat,
                  "system is a turn of a chat, so it cannot go with no-chat"));
    TRY(check_range("max-prompt-tokens", prompts->max_tokens, 1, MAX_SEQUENCE_LENGTH));
    prompts->max_tokens = count_or(prompts->max_tokens, 1024);
    return PARE_OK;
}

static pare_status resolve_rollout(struct grpo_job *job) {
    static const char *const formats[] = {
        [ROLLOUT_FULL] = "full", [ROLLOUT_FP8] = "fp8", [ROLLOUT_NVFP4] = "nvfp4", NULL};
    pare_rollout_options *rollout = &job->options.rollout;
    size_t format;
    TRY(choose(&format, "rollout", &rollout->format, formats));
    job->precision.format = (enum rollout_format)format;
    TRY(check_range("rollout-bf16-first-layers", rollout->first_layers.value, 0, UINT32_MAX));
    TRY(check_range("rollout-bf16-last-layers", rollout->last_layers.value, 0, UINT32_MAX));
    TRY(refuse_if(format == ROLLOUT_FULL &&
                      (rollout->first_layers.value || rollout->last_layers.value),
                  "the rollouts' bf16 layers need a rollout of fp8 or nvfp4"));
    TRY(refuse_if(rollout->group_size == 1,
                  "group-size must be 2 or more, since completions are compared with each other"));
    TRY(check_range("group-size", rollout->group_size, 2, MAX_EPISODES));
    TRY(check_range("max-tokens", rollout->max_tokens, 1, MAX_SEQUENCE_LENGTH));
    TRY(check_number("temperature", rollout->temperature, 0.01, 100));
    TRY(check_number("eval-temperature", rollout->eval_temperature, 0, 100));
    rollout->group_size = count_or(rollout->group_size, 8);
    rollout->max_tokens = count_or(rollout->max_tokens, 256);
    fall_back(&rollout->temperature, 1);
    fall_back(&rollout->eval_temperature, rollout->temperature.value);
    job->rule.temperature = (float)rollout->temperature.value;
    return PARE_OK;
}

static void match_trainer(struct grpo_job *job) {
    pare_rollout_options *rollout = &job->options.rollout;
    struct fp8_settings *fp8 = &job->job.fp8;
    if (job->precision.format == ROLLOUT_FP8 && !rollout->first_layers.given)
        rollout->first_layers.value = fp8->first_layers;
    if (job->precision.format == ROLLOUT_FP8 && !rollout->last_layers.given)
        rollout->last_layers.value = fp8->last_layers;
    job->precision.first_layers = rollout->first_layers.value;
    job->precision.last_layers = rollout->last_layers.value;
    if (job->precision.format != ROLLOUT_FULL || !fp8->alone)
        return;
    fp8->alone = false;
    report(job->job.reporter, PARE_NOTE,
           "fp8-param saves nothing, since the rollouts need weights in full precision");
}

static pare_status resolve_correction(struct grpo_job *job) {
    static const char *const names[] = {[CORRECTION_NONE] = "none",
                                        [CORRECTION_PLAIN] = "plain",
                                        [CORRECTION_CLAMPED] = "tis",
                                        [CORRECTION_TOKEN_MASK] = "icepop",
                                        [CORRECTION_SEQUENCE_MASK] = "seq-mask-tis",
                                        NULL};
    static const double bounds[][2] = {[CORRECTION_CLAMPED] = {0, 2},
                                       [CORRECTION_TOKEN_MASK] = {0.5, 5},
                                       [CORRECTION_SEQUENCE_MASK] = {0.999, 1.002}};
    pare_policy_loss_options *options = &job->options.loss;
    size_t index;
    if (!options->importance_sampling &&
        (job->precision.format != ROLLOUT_FULL || job->job.fp8.enabled))
        options->importance_sampling = names[CORRECTION_CLAMPED];
    TRY(choose(&index, "importance-sampling", &options->importance_sampling, names));
    TRY(refuse_if(index < CORRECTION_CLAMPED &&
                      (options->importance_min.given || options->importance_max.given),
                  "importance-min and importance-max need an importance-sampling of tis, icepop or "
                  "seq-mask-tis"));
    TRY(check_number("importance-min", options->importance_min, 0, 1));
    TRY(check_number("importance-max", options->importance_max, 1, 1e6));
    fall_back(&options->importance_min, bounds[index][0]);
    fall_back(&options->importance_max, bounds[index][1]);
    job->rule.loss.correction = (enum correction)index;
    job->rule.loss.least_weight = options->importance_min.value;
    job->rule.loss.most_weight = options->importance_max.value;
    return PARE_OK;
}

static pare_status resolve_loss(struct grpo_job *job) {
    static const char *const estimators[] = {[KL_K3] = "k3", [KL_K1] = "k1", [KL_K2] = "k2", NULL};
    static const char *const averages[] = {"token", "sequence", NULL};
    pare_policy_loss_options *options = &job->options.loss;
    size_t estimator, average;
    TRY(choose(&estimator, "kl-type", &options->kl_type, estimators));
    TRY(choose(&average, "average", &options->average, averages));
    TRY(check_number("ratio-clip-min", options->ratio_clip_min, 0, 1));
    TRY(check_number("ratio-clip-max", options->ratio_clip_max, 0, 1e6));
    TRY(check_number("ratio-clip-c", options->ratio_clip_c, 1.001, 1e6));
    TRY(check_number("kl-penalty", options->kl_penalty, 0, 1e6));
    fall_back(&options->ratio_clip_min, 0.2);
    fall_back(&options->ratio_clip_max, 0.2);
    fall_back(&options->ratio_clip_c, 0);
    fall_back(&options->kl_penalty, 0.01);
    job->rule.advantage =
        (struct advantage_rule){options->no_leave_one_out, options->no_normalize_rewards};
    job->rule.loss = (struct policy_loss){
        options->ratio_clip_min.value, options->ratio_clip_max.value, options->ratio_clip_c.value,
        options->kl_penalty.value, .estimator = (enum kl_estimator)estimator};
    job->rule.by_sequence = average == 1;
    job->rule.masks_truncated = options->mask_truncated;
    return resolve_correction(job);
}

static pare_status resolve_batches(struct grpo_job *job) {
    static const char *const algorithms[] = {[PACK_MODIFIED_FIRST_FIT_DECREASING] =
                                                 "modified_first_fit_decreasing",
                                             [PACK_CONCATENATIVE] = "concatenative",
                                             [PACK_FIRST_FIT_DECREASING] = "first_fit_decreasing",
                                             [PACK_FIRST_FIT_SHUFFLE] = "first_fit_shuffle",
                                             NULL};
    pare_grpo_options *options = &job->options;
    size_t algorithm;
    TRY(choose(&algorithm, "packing", &options->packing.algorithm, algorithms));
    job->packing = (enum packing_algorithm)algorithm;
    TRY(check_range("micro-batch-tokens", options->packing.tokens, 2, MAX_PACK_TOKENS));
    TRY(check_range("pad-multiple", options->packing.pad_multiple, 1, MAX_PAD_MULTIPLE));
    TRY(check_range("batch-size", options->batch_size, 1, MAX_EPISODES));
    options->batch_size = count_or(options->batch_size, 4);
    options->updates = count_or(options->updates, 1);
    if (options->batch_size * options->rollout.group_size > MAX_EPISODES)
        return fail(PARE_BAD_OPTION, "batch-size times group-size is %zu, and the limit is %zu",
                    options->batch_size * options->rollout.group_size, MAX_EPISODES);
    return refuse_if(options->updates > options->batch_size,
                     "updates cannot be more than batch-size, since each takes whole prompts");
}

/* What the trainer knows of the job. */
static pare_train_options training_options(const pare_grpo_options *o) {
    pare_train_options options = {
        .output = o->output,
        .overwrite = o->overwrite,
        .data = {.data = o->prompts.data,
                 .samples = o->prompts.samples,
                 .eval_data = o->prompts.eval_data,
                 .eval_samples = o->prompts.eval_samples,
                 .no_eval = o->prompts.no_eval,
                 .text_field = o->prompts.text_field},
        .seed = o->seed,
        .steps = o->steps,
        .epochs = o->epochs,
        .batch_size = o->batch_size,
        .no_shuffle = o->no_shuffle,
        .optimizer = o->optimizer,
        .trainable = o->trainable,
        .frozen = o->frozen,
        .lora = o->lora,
        .eval_every = o->eval_every,
        .save_every = o->save_every,
        .keep = o->keep,
        .max_shard_bytes = o->max_shard_bytes,
        .fp8 = o->fp8,
        .parallel = o->parallel,
    };
    if (!options.optimizer.schedule)
        options.optimizer.schedule = "constant";
    if (!options.optimizer.warmup_steps.given)
        options.optimizer.warmup_steps = (pare_amount){true, 0};
    fall_back(&options.optimizer.beta2, 0.999);
    return options;
}

static pare_status resolve(struct grpo_job *job) {
    pare_grpo_options *options = &job->options;
    TRY(resolve_prompts(&options->prompts));
    TRY(refuse_if(!options->reward, "there is no reward; give math, exact or a command"));
    TRY(check_number("reward-timeout", options->reward_timeout, 0.01, 1e6));
    fall_back(&options->reward_timeout, 10);
    job->reward =
        (struct reward){options->reward, options->reward_timeout.value, job->job.reporter};
    TRY(reward_check(&job->reward));
    TRY(resolve_rollout(job));
    TRY(check_range("rollout-tp", options->rollout_tp, 1, MAX_TENSOR_RANKS));
    TRY(resolve_batches(job));
    job->job.options = training_options(options);
    job->job.rate_cut = RATE_CUT;
    TRY(resolve_job(&job->job, false));
    if (options->optimizer.epsilon.value >= 0.1 && options->optimizer.epsilon.value <= 0.3)
        report(job->job.reporter, PARE_WARNING,
               "epsilon is AdamW's; what TRL calls so is ratio-clip-min and ratio-clip-max");
    match_trainer(job);
    TRY(resolve_loss(job));
    return check_training_output(&job->job.options, "grpo");
}

pare_status pare_grpo_check(const pare_grpo_options *options) {
    return resolve(&(struct grpo_job){.options = *options});
}

pare_status pare_grpo(pare_model *model, const pare_grpo_options *options,
                      pare_reinforcement **result) {
    double start = omp_get_wtime();
    struct grpo_job job = {
        .job = {model->model, .reporter = &model->context->reporter, .comm = model->context->comm},
        .options = *options};
    *result = NULL;
    TRY(resolve(&job));
    TRY(need_tokenizer(model));
    job.job.tokenizer = model->tokenizer;
    /* Sampled gradients are far noisier than rough products. FP8 has exact ones of its own. */
    struct backend *backend = model->model->backend;
    const enum precision usual = backend->precision;
    if (!job.job.fp8.enabled && job.precision.format != ROLLOUT_FP8)
        backend->precision = backend->rough_precision;
    pare_status status = grpo(result, &job);
    backend->precision = usual;
    TRY(status);
    (*result)->seconds = omp_get_wtime() - start;
    return PARE_OK;
}

void pare_reinforcement_free(pare_reinforcement *result) {
    mem_free(result);
}
