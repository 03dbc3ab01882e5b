#include "train/fine_tuning.h"

#include <math.h>
#include <stdio.h>

#include "base/report.h"
#include "train/duration.h"
#include "train/loop.h"
#include "train/trainer.h"

struct fine_tuning {
    struct lessons lessons;
    const struct course *course;
    struct corpora corpora;
    struct mesh *mesh;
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
    self_of(lessons)->mesh = trainer_parameters(trainer)->mesh;
    TRY(trainer_check_room(trainer, learner_bytes(&course->learner)));
    /* The text that a teacher writes is the leader's to write, and the others then find it. */
    bool is_written = job->teacher && (!job->options.data.data || job->options.data.teacher_tokens);
    if (is_written && !comm_leads(job->comm))
        TRY(comm_barrier(job->comm));
    TRY(job_rows(corpora, course, job, trainer_folder(trainer)));
    if (is_written && comm_leads(job->comm))
        TRY(comm_barrier(job->comm));
    TRY(job_course(course, job));
    TRY(expected_duration(&course->expected_seconds, job, course,
                          trainer_parameters(trainer)->whole->trained));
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

static pare_status add_up(struct loss_sums *sums, const struct learner *learner,
                          struct comm *comm) {
    double all[] = {(double)sums->targets, sums->cross_entropy, sums->divergence};
    TRY(comm_reduce(comm, all, COUNT_OF(all), REDUCE_SUM));
    *sums = (struct loss_sums){(size_t)all[0], all[1], all[2]};
    return objective_check(&learner->plan.objective, learner->plan.model, *sums);
}

/* Each copy of the model takes an equal run of the rows, and makes as many passes as the one with
 * the most. */
static pare_status learn_rows(struct fine_tuning *self, struct loop *loop, size_t targets,
                              struct loss_sums *sums) {
    const struct mesh *mesh = self->mesh;
    const size_t step = loop->progress.step, micro = self->course->micro_batch_rows;
    const size_t first = step * self->course->batch_rows, rows = loop_end_place(loop, step) - first;
    const struct range own = fair_share(rows, mesh->replica, mesh->replicas);
    const size_t most = divide_up(rows, mesh->replicas);
    TRY(comm_agree(mesh->world, show_progress(loop, first)));
    for (size_t done = 0; done < most; done += micro) {
        /* Several ranks stop only between steps. */
        pare_status wish = done ? show_progress(loop, first + done * mesh->replicas) : PARE_OK;
        TRY(mesh->world->size == 1 ? wish : PARE_OK);
        TRY(read_micro_batch(self, loop, first + own.first + done, first + own.first + own.count));
        TRY(learner_run(&self->learner, &(struct lesson){&self->batch, .sums = sums, .learns = true,
                                                         .weight = 1 / (double)targets,
                                                         .has_sequel = done + micro < most}));
    }
    return add_up(sums, &self->learner, mesh->world);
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
    TRY(learn_rows(self, loop, targets, &sums));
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

/* `row` is scratch. */
static pare_status measure_rows(struct loss_sums *sums, struct learner *learner,
                                const struct fine_tuning *self, struct sequences *row) {
    const struct job *job = self->lessons.job;
    size_t count = self->course->held_out_rows;
    for (size_t first = 0; first < count; first += self->mesh->replicas) {
        sequences_clear(row);
        TRY(comm_agree(job->comm, report_progress(job->reporter, "scoring", "rows", first, count)));
        if (first + self->mesh->replica < count)
            TRY(corpus_read(self->corpora.held_out, first + self->mesh->replica, row));
        TRY(learner_run(learner, &(struct lesson){row, .sums = sums}));
    }
    TRY(add_up(sums, learner, job->comm));
    return comm_agree(job->comm, report_progress(job->reporter, "scoring", "rows", count, count));
}

static pare_status measure_held_out(struct loss_sums *sums, struct learner *learner,
                                    const struct fine_tuning *self) {
    struct sequences row = {0};
    *sums = (struct loss_sums){0};
    pare_status status = measure_rows(sums, learner, self, &row);
    sequences_free(&row);
    return status;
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
    const struct learner_plan *usual = &self->course->learner;
    struct learner learner = {0};
    pare_status status = learner_open(
        &learner, &(struct learner_plan){model, objective, usual->most_tokens, MEASURE_ONLY,
                                         .teacher_keeper = objective.teacher == usual->model
                                                               ? usual->keeper
                                                               : usual->teacher_keeper});
    if (status == PARE_OK)
        status = measure_held_out(sums, &learner, self);
    learner_close(&learner);
    return status;
}

static pare_status score_part(struct lessons *lessons, const struct model *merged,
                              json_t **scores) {
    const struct fine_tuning *self = self_of(lessons);
    struct loss_sums own, drift;
    TRY(model_load(merged));
    TRY(measure_other(
        &drift, self, merged,
        (struct objective){.teacher = self->course->learner.model, .temperature = 1}));
    own = drift;
    if (job_distills(lessons->job))
        TRY(measure_other(&own, self, merged, self->course->learner.objective));
    *scores = json_pack("{sf so* sf}", "loss", own.cross_entropy / (double)own.targets, "kl",
                        describe_divergence(self, own), "kl_from_adapter", mean_divergence(drift));
    return PARE_OK;
}

static pare_status score_merged(struct lessons *lessons, struct model *merged, json_t **scores) {
    struct model *part;
    pare_status status = model_divide(&part, merged, self_of(lessons)->mesh);
    if (status == PARE_OK)
        status = score_part(lessons, part, scores);
    model_close_part(part);
    return status;
}

static pare_status describe(pare_training **result, const struct outcome *outcome,
                            const struct lessons *lessons) {
    const json_t *summary = outcome->summary, *merge = json_field(summary, "merge");
    size_t records = json_array_size(outcome->history);
    pare_training *training = *result =
        mem_alloc(1, sizeof *training + records * (sizeof(double) + sizeof(pare_checkpoint_score)));
    if (!training)
        return PARE_NO_MEMORY;
    pare_checkpoint_score *scores = (pare_checkpoint_score *)(training + 1);
    double *losses = (double *)(scores + records);
    *training = (pare_training){
        .method = lessons->method,
        .ranks = lessons->job->comm->size,
        .sent_bytes = outcome->sent_bytes,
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
        .planned_steps = count_at(json_field(summary, "course"), "steps"),
        .expected_seconds = outcome->expected_seconds,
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
                                   .savings = "--micro-batch-size, --seq-length, --logits",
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
        status = describe(result, &outcome, &self.lessons);
    outcome_free(&outcome);
    corpora_close(&self.corpora);
    return status;
}
