/* Scores of a policy on the prompts that are held out. */
#include <ctype.h>
#include <stdio.h>

#include "base/random.h"
#include "base/report.h"
#include "rl/reinforcement.h"

#define SCORED_AT_ONCE ((size_t)1024)
#define SHOWN_BYTES ((size_t)120)

/* A mean alone would not show a reward that is wrong, or one that is being gamed. */
static void show_example(const struct episodes *episodes, const pare_reporter *reporter) {
    struct span text = episodes->attempts->completion;
    size_t skipped = text.size - size_min(text.size, SHOWN_BYTES);
    while (skipped < text.size && (text.text[skipped] & 0xC0) == 0x80)
        skipped++;
    char line[SHOWN_BYTES + 1] = "";
    for (size_t i = skipped; i < text.size; i++)
        line[i - skipped] = iscntrl((unsigned char)text.text[i]) ? (char)' ' : text.text[i];
    report(reporter, PARE_NOTE, "a reward of %g for: %s%s", *episodes->rewards,
           skipped ? "..." : "", line);
}

/* Every scoring draws the same random numbers, so scores differ only by the model. */
static pare_status score_some(const struct reinforcement *self, struct model *model,
                              struct episodes *episodes, size_t first) {
    const struct job *job = &self->job->job;
    const struct prompt_list *held_out = &self->prompts.held_out;
    for (size_t i = first; i < size_min(first + SCORED_AT_ONCE, held_out->count); i++)
        TRY(episodes_add(episodes, &self->prompts, &held_out->items[i]));
    /* Without messages, which would be the same at each scoring. No rank of several may stop alone.
     */
    pare_reporter progress = {job->comm->size == 1 ? job->reporter->progress : NULL,
                              .user = job->reporter->user};
    TRY(episodes_sample(episodes,
                        (struct generation){
                            .model = model,
                            .temperature = (float)self->job->options.rollout.eval_temperature.value,
                            .seed = random_bits(job->options.seed, SCORES, first),
                            .stop_ids = &self->special.stop_ids,
                            .task = "scoring",
                            .reporter = &progress,
                        }));
    TRY(episodes_grade(episodes, job->tokenizer, &self->job->reward));
    if (!first && comm_leads(job->comm))
        show_example(episodes, job->reporter);
    return PARE_OK;
}

static pare_status score_model(struct lessons *lessons, struct model *model, json_t **scores) {
    const struct reinforcement *self = self_of(lessons);
    struct episode_sums sums = {0};
    for (size_t first = 0; first < self->prompts.held_out.count; first += SCORED_AT_ONCE) {
        struct episodes episodes = {1, self->job->options.rollout.max_tokens,
                                    .mesh = &self->rollout_mesh};
        pare_status status = score_some(self, model, &episodes, first);
        if (status == PARE_OK)
            episodes_sum(&sums, &episodes);
        episodes_free(&episodes);
        TRY(status);
    }
    *scores =
        json_pack("{sf sf sI}", "held_out_reward", sums.reward / sums.count, "held_out_length",
                  sums.length / sums.count, "reward_timeouts", (json_int_t)sums.timeouts);
    return PARE_OK;
}

pare_status grpo_score(struct lessons *lessons, size_t step, const json_t *start, json_t **record) {
    struct parameters *sampler = self_of(lessons)->weights.parameters;
    json_t *scores;
    for (size_t i = 0; sampler->source && i < sampler->whole->count; i++)
        TRY(parameters_reflect(sampler, i));
    TRY(score_model(lessons, sampler->model, &scores));
    *record = json_pack("{sI}", "step", (json_int_t)step);
    if (json_object_update_new(*record, scores) != 0) {
        json_decref(*record);
        return fail(PARE_NO_MEMORY, "out of memory for the metrics");
    }
    char before[64] = "";
    if (start)
        snprintf(before, sizeof before, " (from %.3f)", number_at(start, "held_out_reward"));
    report(lessons->job->reporter, PARE_NOTE, "step %zu: held-out reward %.3f%s", step,
           number_at(*record, "held_out_reward"), before);
    return PARE_OK;
}

pare_status grpo_score_merged(struct lessons *lessons, struct model *merged, json_t **scores) {
    struct model *part;
    pare_status status = model_divide(&part, merged, &self_of(lessons)->rollout_mesh);
    if (status == PARE_OK)
        status = model_load(part);
    if (status == PARE_OK)
        status = score_model(lessons, part, scores);
    model_close_part(part);
    return status;
}

double grpo_badness(const struct lessons *lessons, const json_t *scores) {
    (void)lessons;
    return -number_at(scores, "held_out_reward");
}
