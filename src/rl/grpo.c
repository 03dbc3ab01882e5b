#include "rl/grpo.h"

#include "base/random.h"
#include "base/report.h"
#include "model/mesh_rules.h"
#include "rl/reinforcement.h"
#include "train/data_identity.h"
#include "train/loop.h"
#include "train/trainer.h"

#define DEFAULT_HELD_OUT ((size_t)64)
#define DEFAULT_PACK_TOKENS ((size_t)1024)

/* Beyond this, NeMo-RL's tests take the sampler for broken. */
#define WORRYING_ERROR 1.1
#define WORRYING_IDLE_STEPS 10

/* In completions. */
struct bar {
    const pare_reporter *reporter;
    size_t first, step, done, total;
    bool is_learning;
    bool can_stop; /* several ranks do only between steps */
};

static pare_status identify(struct lessons *lessons, json_t *identity) {
    return grpo_identity(identity, self_of(lessons)->job);
}

static pare_status read_prompts(struct reinforcement *self) {
    const struct job *job = &self->job->job;
    const pare_prompt_options *options = &self->job->options.prompts;
    size_t held_out = options->eval_samples ? options->eval_samples : DEFAULT_HELD_OUT;
    struct prompt_request request = {
        .data = training_query(&job->options.data, job->reporter),
        .eval_data = held_out_query(&job->options.data, job->reporter),
        .count = options->samples,
        .held_out_count = options->no_eval ? 0 : held_out,
        .held_out_is_default = !options->eval_samples,
        .most_tokens = options->max_tokens,
        .phrasing = {job->tokenizer, NULL, options->system, options->prompt_template,
                     options->answer_field, reward_needs_answer(&self->job->reward)},
        .reward = &self->job->reward,
    };
    pare_status status =
        options->no_chat ? PARE_OK
                         : tokenizer_open_template(&request.phrasing.chat_template, job->tokenizer);
    if (status == PARE_NOT_FOUND)
        report(job->reporter, PARE_NOTE, "%s has no chat template, so it gets the bare prompts",
               job->model->checkpoint.name);
    if (status == PARE_OK || status == PARE_NOT_FOUND)
        status = prompts_open(&self->prompts, &request);
    chat_template_close(request.phrasing.chat_template);
    return status;
}

static pare_status plan_batching(struct reinforcement *self) {
    const struct grpo_job *job = self->job;
    const pare_packing_options *options = &job->options.packing;
    struct pad_multiples multiples = pad_multiples(
        (struct pad_demands){options->pad_multiple, .fp8 = fp8_token_multiple(&job->job.fp8)});
    size_t least =
        least_capacity(multiples, self->prompts.longest, job->options.rollout.max_tokens);
    size_t capacity = options->tokens ? options->tokens : size_max(DEFAULT_PACK_TOKENS, least);
    if (capacity < least)
        return fail(PARE_BAD_OPTION,
                    "micro-batch-tokens is %zu, but the longest prompt with max-tokens and its "
                    "padding takes %zu",
                    capacity, least);
    self->batching = (struct batching){
        {job->packing, capacity / multiples.pack * multiples.pack, .multiples = multiples},
        learner_can_branch(job->job.model)};
    return PARE_OK;
}

static struct learner_plan reference_plan(const struct model *model, const struct course *course) {
    return (struct learner_plan){model, .most_tokens = course->learner.most_tokens,
                                 .memory = MEASURE_ONLY, .keeper = file_keeper()};
}

static size_t work_bytes(const struct reinforcement *self, const struct course *course) {
    const struct model *model = course->learner.model;
    const pare_rollout_options *rollout = &self->job->options.rollout;
    struct learner_plan reference = reference_plan(model, course);
    /* A token has its id and three log-probabilities. */
    size_t tokens = course->batch_rows * rollout->group_size * rollout->max_tokens;
    size_t bytes =
        learner_bytes(&course->learner) + self->weights.bytes + 16 * tokens +
        generation_work_bytes(self->weights.model, self->prompts.longest + rollout->max_tokens) +
        (self->mirror.model ? parameters_bytes(&self->mirror) : 0);
    return self->job->rule.loss.kl_weight > 0
               ? bytes + learner_bytes(&reference) + kept_model_bytes(model)
               : bytes;
}

/* Experts are dealt out over the ranks that decode together, if they divide. */
static pare_status plan_rollouts(struct reinforcement *self, struct parameters *trained) {
    static const size_t blocks[] = {
        [ROLLOUT_FP8] = FP8_LARGEST_TILE, [ROLLOUT_NVFP4] = NVFP4_BLOCK};
    const struct job *job = &self->job->job;
    const size_t ranks = size_max(self->job->options.rollout_tp, 1);
    const bool deals = model_has_experts(job->model) && experts_divide(job->model, ranks);
    TRY(mesh_check((struct mesh_demand){{ranks, 1, 1, 1},
                                        job->comm->size,
                                        job->model,
                                        NULL,
                                        "rollout-tp",
                                        blocks[self->job->precision.format]}));
    TRY(comm_check_same(job->comm, ranks, "layout options"));
    TRY(mesh_open(&self->rollout_mesh, job->comm, job->model->backend,
                  (struct mesh_shape){ranks, 1, 1, deals ? ranks : 1}));
    self->rollout_mesh.splits_tokens = false;
    if (ranks > 1 || mesh_divides_model(job->mesh) || trained->sharding == SHARD_EVERYTHING)
        TRY(parameters_mirror(&self->mirror, trained, &self->rollout_mesh));
    return sampling_weights_open(&self->weights, self->mirror.model ? &self->mirror : trained,
                                 self->job->precision);
}

static pare_status plan(struct lessons *lessons, struct course *course, json_t **identity,
                        struct trainer *trainer) {
    struct reinforcement *self = self_of(lessons);
    const struct job *job = lessons->job;
    const pare_grpo_options *options = &self->job->options;
    TRY(plan_rollouts(self, trainer_parameters(trainer)));
    TRY(special_tokens_read(&self->special, job->model, job->tokenizer));
    TRY(read_prompts(self));
    TRY(plan_batching(self));
    *course = (struct course){
        .rows = self->prompts.training.count,
        .held_out_rows = self->prompts.held_out.count,
        .batch_rows = options->batch_size,
        .learner = {course->learner.model, .keeper = course->learner.keeper,
                    .most_tokens = self->batching.rule.capacity,
                    .memory = options->recompute ? KEEP_INPUTS : KEEP_ALL},
    };
    TRY(job_course(course, job));
    course->optimizer.updates = options->updates;
    course->optimizer.scatters = true;
    TRY(trainer_check_room(trainer, work_bytes(self, course)));
    model_check_context(job->model, self->prompts.longest + options->rollout.max_tokens,
                        job->reporter);
    if (self->weights.packed_count)
        report(job->reporter, PARE_NOTE, "%zu of %zu linear layers sample in %s",
               self->weights.packed_count, self->weights.model->linear_count,
               options->rollout.format);
    *identity = course_identity(course, self->prompts.training_hash, self->prompts.held_out_hash);
    return PARE_OK;
}

/* The reference is the model's files, so a resumed run has the same one. */
static pare_status begin(struct lessons *lessons, const struct loop *loop) {
    struct reinforcement *self = self_of(lessons);
    const struct model *model = lessons->job->model;
    TRY(learner_open(&self->policy_learner, &loop->course->learner));
    if (self->mirror.model)
        TRY(parameters_load(&self->mirror, 0, NULL));
    if (self->job->rule.loss.kl_weight == 0)
        return PARE_OK;
    TRY(model_open_again(&self->reference, model));
    TRY(model_divide(&self->reference_part, self->reference, loop->parameters->mesh));
    TRY(block_load(self->reference_part->head, model->backend));
    struct learner_plan reference = reference_plan(self->reference_part, loop->course);
    return learner_open(&self->reference_learner, &reference);
}

static void close_rollouts(struct reinforcement *self) {
    sampling_weights_close(&self->weights);
    parameters_close(&self->mirror);
}

static void end(struct lessons *lessons) {
    struct reinforcement *self = self_of(lessons);
    learner_close(&self->policy_learner);
    learner_close(&self->reference_learner);
    model_close_part(self->reference_part);
    model_close(self->reference);
    self->reference = self->reference_part = NULL;
    close_rollouts(self);
}

/* Sampling is the first half of a step on the run's one bar, and learning the second. */
static bool show_progress(void *user, const pare_progress *part) {
    struct bar *bar = user;
    double share = (bar->is_learning + (double)part->done / (double)part->total) / 2;
    size_t done = bar->first + size_min((size_t)(share * (double)bar->step), bar->step - 1);
    bar->done = size_max(bar->done, done);
    return report_progress(bar->reporter, "training", "completions", bar->done, bar->total) ==
               PARE_OK ||
           !bar->can_stop;
}

static pare_status roll_out(struct reinforcement *self, struct loop *loop,
                            struct episodes *episodes, const pare_reporter *progress) {
    const struct job *job = loop->job;
    size_t step = loop->progress.step;
    for (size_t place = step * loop->course->batch_rows; place < loop_end_place(loop, step);
         place++)
        TRY(episodes_add(episodes, &self->prompts,
                         &self->prompts.training.items[loop_row_at(loop, place)]));
    TRY(sampling_weights_refresh(&self->weights));
    sampling_weights_swap(&self->weights);
    pare_status status =
        episodes_sample(episodes, (struct generation){
                                      .model = self->weights.parameters->model,
                                      .temperature = self->job->rule.temperature,
                                      .seed = random_bits(job->options.seed, ROLLOUTS, step),
                                      .is_invariant = job->fp8.enabled,
                                      .stop_ids = &self->special.stop_ids,
                                      .reporter = progress,
                                  });
    sampling_weights_swap(&self->weights);
    TRY(status);
    return episodes_grade(episodes, job->tokenizer, &self->job->reward);
}

static void report_step(struct reinforcement *self, const struct loop *loop,
                        struct episode_sums sums, const struct update_figures *figures) {
    const pare_reporter *reporter = loop->job->reporter;
    size_t step = loop->progress.step + 1;
    if (loop_is_noted(loop))
        report(reporter, PARE_NOTE,
               "step %zu: reward %.3f, length %.1f, entropy %.3f, token_mult_prob_error %.4f", step,
               sums.reward / sums.count, sums.length / sums.count, figures->entropy,
               figures->probability_error);
    self->idle_steps = (double)figures->idle_episodes == sums.count ? self->idle_steps + 1 : 0;
    if (self->idle_steps == WORRYING_IDLE_STEPS)
        report(reporter, PARE_WARNING,
               "for %d steps nothing was learned: each completion was masked, or had the same "
               "reward as the rest of its group; check the reward, the answers and max-tokens",
               WORRYING_IDLE_STEPS);
    if (figures->probability_error <= WORRYING_ERROR || self->told_of_error)
        return;
    self->told_of_error = true;
    report(reporter, PARE_WARNING,
           "step %zu: the sampler's probabilities differ from the trainer's by a factor of %.2f%s",
           step, figures->probability_error,
           loop->job->fp8.enabled && !mesh_divides_model(loop->job->mesh) &&
                   self->rollout_mesh.shape.tensor == 1
               ? "; with fp8-recipe blockwise and rollout fp8 they are equal"
               : ", by the rollouts' rounding");
}

static pare_status make_step(struct lessons *lessons, struct loop *loop, json_t **record) {
    struct reinforcement *self = self_of(lessons);
    const pare_rollout_options *rollout = &self->job->options.rollout;
    size_t step = loop->progress.step;
    struct episodes episodes = {rollout->group_size, rollout->max_tokens,
                                .mesh = &self->rollout_mesh};
    size_t each = loop->course->batch_rows * rollout->group_size;
    struct bar bar = {loop->job->reporter, step * each, each,
                      .total = loop->course->optimizer.steps * each,
                      .can_stop = loop->job->comm->size == 1};
    if (!bar.can_stop)
        TRY(comm_agree(loop->job->comm, report_progress(bar.reporter, "training", "completions",
                                                        bar.first, bar.total)));
    pare_reporter progress = {show_progress, .user = &bar};
    struct policy_update update = {
        .rule = &self->job->rule,
        .episodes = &episodes,
        .batching = self->batching,
        .policy = &self->policy_learner,
        .reference = self->reference ? &self->reference_learner : NULL,
        .optimizer = &loop->optimizer,
        .step = step,
        .reporter = &progress,
    };
    update.batching.rule.seed = random_bits(loop->job->options.seed, PACKS, step);
    struct update_figures figures;
    struct episode_sums sums = {0};
    pare_status status = roll_out(self, loop, &episodes, &progress);
    loop->can_save = status != PARE_OK; /* a reward that fails has changed nothing */
    bar.is_learning = true;
    if (status == PARE_OK)
        status = update_policy(&figures, &update);
    if (status == PARE_OK)
        episodes_sum(&sums, &episodes);
    episodes_free(&episodes);
    TRY(status);
    report_step(self, loop, sums, &figures);
    /* The step is made, so a wish to stop must wait for its record. */
    if (bar.first + each == bar.total)
        (void)report_progress(bar.reporter, "training", "completions", bar.total, bar.total);
    *record = grpo_record(step + 1, scheduled_rate(&loop->course->optimizer, step), sums, &figures);
    return PARE_OK;
}

pare_status grpo(pare_reinforcement **result, const struct grpo_job *job) {
    struct reinforcement self = {
        .lessons =
            {
                .job = &job->job,
                .command = "grpo",
                .method = "grpo",
                .score_key = "held_out_reward",
                .savings = "--micro-batch-tokens, --max-tokens",
                .identify = identify,
                .plan = plan,
                .begin = begin,
                .end = end,
                .step = make_step,
                .score = grpo_score,
                .badness = grpo_badness,
                .score_merged = grpo_score_merged,
            },
        .job = job,
    };
    struct outcome outcome = {0};
    pare_status status = train(&outcome, &self.lessons);
    if (status == PARE_OK)
        status = grpo_describe(result, &outcome);
    outcome_free(&outcome);
    prompts_close(&self.prompts);
    tokens_free(&self.special.stop_ids);
    close_rollouts(&self);
    mesh_close(&self.rollout_mesh);
    return status;
}
