#include "train/fine_tuning.h"

#include <math.h>
#include <stdio.h>

#include "base/report.h"
#include "train/loop.h"
#include "train/trainer.h"

struct fine_tuning {
    struct lessons lessons;
    const struct course *course;
    struct corpora corpora;
    struct learner learner;
    struct sequences batch;
};

static struct fine_tuning *self_of(struct lessons *lessons) {
    return (struct fine_tuning *)lessons;
}

static pare_status plan(struct lessons *lessons, struct course *course, json_t **identity,
                        struct trainer *trainer) {
    struct corpora *corpora = &self_of(lessons)->corpora;
    const struct job *job = lessons->job;
    self_of(lessons)->course = course;
    job_shape(course, job);
    TRY(trainer_check_room(trainer, learner_bytes(&course->learner)));
    TRY(job_rows(corpora, course, job, trainer_folder(trainer)));
    TRY(job_course(course, job));
    *identity =
        course_identity(course, corpus_hash(corpora->training), corpus_hash(corpora->held_out));
    return PARE_OK;
}

static pare_status begin(struct lessons *lessons, const struct loop *loop) {
    return learner_open(&self_of(lessons)->learner, &loop->course->learner);
}

static void end(struct lessons *lessons) {
    learner_close(&self_of(lessons)->learner);
    sequences_free(&self_of(lessons)->batch);
}

static pare_status read_micro_batch(struct fine_tuning *self, struct loop *loop, size_t place,
                                    size_t last) {
    sequences_clear(&self->batch);
    for (size_t i = place; i < size_min(place + self->course->micro_batch_rows, last); i++)
        TRY(corpus_read(self->corpora.training, loop_row_at(loop, i), &self->batch));
    return PARE_OK;
}

static pare_status show_progress(const struct loop *loop, size_t place) {
    size_t length = loop->job->options.data.seq_length;
    return report_progress(loop->job->reporter, "training", "tokens", place * length,
                           loop_end_place(loop, loop->course->optimizer.steps - 1) * length);
}

static pare_status make_step(struct lessons *lessons, struct loop *loop, json_t **record) {
    struct fine_tuning *self = self_of(lessons);
    const struct course *course = self->course;
    size_t step = loop->progress.step, first = step * course->batch_rows;
    size_t last = loop_end_place(loop, step), targets = 0, tokens = 0;
    for (size_t place = first; place < last; place += course->micro_batch_rows) {
        TRY(read_micro_batch(self, loop, place, last));
        tokens += self->batch.rows.tokens.count;
        for (size_t i = 0; i < self->batch.rows.tokens.count; i++)
            targets += self->batch.is_target[i];
    }
    struct loss_sums sums = {0};
    for (size_t place = first; place < last; place += course->micro_batch_rows) {
        TRY(show_progress(loop, place));
        TRY(read_micro_batch(self, loop, place, last));
        TRY(learner_learn(&self->learner, &self->batch, targets, &sums));
    }
    double norm, loss = objective_value(&course->learner.objective, sums);
    TRY(optimizer_step(&loop->optimizer, step, &norm));
    if (loop_is_noted(loop))
        report(loop->job->reporter, PARE_NOTE, "step %zu: loss %.4f", step + 1, loss);
    /* The step is made, so a wish to stop must wait for its record. */
    if (step + 1 == course->optimizer.steps)
        (void)show_progress(loop, last);
    *record = json_pack("{sI sf sf sf sI}", "step", (json_int_t)step + 1, "loss", loss, "lr",
                        scheduled_rate(&course->optimizer, step), "grad_norm", norm, "tokens",
                        (json_int_t)tokens);
    return PARE_OK;
}

static pare_status measure_held_out(struct loss_sums *sums, struct learner *learner,
                                    const struct fine_tuning *self) {
    const pare_reporter *reporter = self->lessons.job->reporter;
    size_t count = self->course->held_out_rows;
    struct sequences row = {0};
    pare_status status = PARE_OK;
    *sums = (struct loss_sums){0};
    for (size_t i = 0; status == PARE_OK && i < count; i++) {
        sequences_clear(&row);
        status = report_progress(reporter, "scoring", "rows", i, count);
        if (status == PARE_OK)
            status = corpus_read(self->corpora.held_out, i, &row);
        if (status == PARE_OK)
            status = learner_measure(learner, &row, sums);
    }
    sequences_free(&row);
    TRY(status);
    return report_progress(reporter, "scoring", "rows", count, count);
}

static double mean_divergence(struct loss_sums sums) {
    return fmax(sums.divergence / (double)sums.targets, 0);
}

/* NULL without a teacher. */
static json_t *describe_divergence(const struct fine_tuning *self, struct loss_sums sums) {
    return job_distills(self->lessons.job) ? json_real(mean_divergence(sums)) : NULL;
}

static void spell_score(char text[static 64], const json_t *scores, const json_t *start,
                        const char *key) {
    snprintf(text, 64, start ? "%.4f (from %.4f)" : "%.4f", number_at(scores, key),
             number_at(start, key));
}

static pare_status score(struct lessons *lessons, size_t step, const json_t *start,
                         json_t **record) {
    struct fine_tuning *self = self_of(lessons);
    struct loss_sums sums;
    TRY(measure_held_out(&sums, &self->learner, self));
    *record = json_pack("{sI sf so*}", "step", (json_int_t)step, "held_out_loss",
                        sums.cross_entropy / (double)sums.targets, "held_out_kl",
                        describe_divergence(self, sums));
    char loss[64], kl[64] = "";
    spell_score(loss, *record, start, "held_out_loss");
    if (job_distills(lessons->job))
        spell_score(kl, *record, start, "held_out_kl");
    report(lessons->job->reporter, PARE_NOTE, "step %zu: held-out loss %s%s%s", step, loss,
           *kl ? ", KL " : "", kl);
    return PARE_OK;
}

static double badness(const struct lessons *lessons, const json_t *scores) {
    return objective_value(&((const struct fine_tuning *)lessons)->course->learner.objective,
                           (struct loss_sums){1, number_at(scores, "held_out_loss"),
                                              number_at(scores, "held_out_kl")});
}

static pare_status measure_other(struct loss_sums *sums, const struct fine_tuning *self,
                                 const struct model *model, struct objective objective) {
    struct learner learner = {0};
    pare_status status = learner_open(
        &learner, &(struct learner_plan){model, objective, self->course->learner.most_tokens,
                                         MEASURE_ONLY, .observer = NULL});
    if (status == PARE_OK)
        status = measure_held_out(sums, &learner, self);
    learner_close(&learner);
    return status;
}

static pare_status score_merged(struct lessons *lessons, struct model *merged, json_t **scores) {
    const struct fine_tuning *self = self_of(lessons);
    struct loss_sums own, drift;
    TRY(measure_other(&drift, self, merged,
                      (struct objective){.teacher = lessons->job->model, .temperature = 1}));
    own = drift;
    if (job_distills(lessons->job))
        TRY(measure_other(&own, self, merged, self->course->learner.objective));
    *scores = json_pack("{sf so* sf}", "loss", own.cross_entropy / (double)own.targets, "kl",
                        describe_divergence(self, own), "kl_from_adapter", mean_divergence(drift));
    return PARE_OK;
}

static pare_status describe(pare_training **result, const struct outcome *outcome,
                            const char *method) {
    const json_t *summary = outcome->summary, *merge = json_field(summary, "merge");
    size_t records = json_array_size(outcome->history);
    pare_training *training = *result =
        mem_alloc(1, sizeof *training + records * (sizeof(double) + sizeof(pare_checkpoint_score)));
    if (!training)
        return PARE_NO_MEMORY;
    pare_checkpoint_score *scores = (pare_checkpoint_score *)(training + 1);
    double *losses = (double *)(scores + records);
    *training = (pare_training){
        .method = method,
        .losses = losses,
        .lr = number_at(json_field(summary, "course"), "lr"),
        .trainable_parameters = count_at(summary, "trainable_parameters"),
        .resumed_from = outcome->resumed_from,
        .tokens_per_second = outcome->tokens ? (double)outcome->tokens / outcome->seconds : 0,
        .memory_bytes = outcome->memory_bytes,
        .scores = scores,
        .kept_step = count_at(summary, "kept_step"),
        .merge_was_measured = merge,
        .merged = {count_at(summary, "kept_step"), number_at(merge, "loss"),
                   number_at(merge, "kl")},
        .merge_kl = number_at(merge, "kl_from_adapter"),
    };
    for (size_t i = 0; i < records; i++) {
        const json_t *record = json_array_get(outcome->history, i);
        training->tokens += count_at(record, "tokens");
        training->has_kl |= json_field(record, "held_out_kl") != NULL;
        if (json_field(record, "loss"))
            losses[training->steps++] = number_at(record, "loss");
        else
            scores[training->score_count++] = (pare_checkpoint_score){
                count_at(record, "step"), number_at(record, "held_out_loss"),
                number_at(record, "held_out_kl")};
    }
    return PARE_OK;
}

pare_status fine_tune(pare_training **result, const struct job *job) {
    struct fine_tuning self = {.lessons = {
                                   .job = job,
                                   .command = "train",
                                   .method = job_method(job),
                                   .score_key = "held_out_loss",
                                   .savings = "--seq-length, --logits",
                                   .plan = plan,
                                   .begin = begin,
                                   .end = end,
                                   .step = make_step,
                                   .score = score,
                                   .badness = badness,
                                   .score_merged = score_merged,
                               }};
    struct outcome outcome = {0};
    pare_status status = train(&outcome, &self.lessons);
    if (status == PARE_OK)
        status = describe(result, &outcome, self.lessons.method);
    outcome_free(&outcome);
    corpora_close(&self.corpora);
    return status;
}
