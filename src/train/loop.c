#include "train/loop.h"

#include <math.h>
#include <omp.h>
#include <stdio.h>

#include "base/random.h"
#include "base/report.h"

#define SAVE_SECONDS 600
#define LOSS_NOTES ((size_t)20)

pare_status measure_held_out(struct loss_sums *sums, struct learner *learner,
                             const struct loop *loop) {
    size_t count = loop->course->held_out_rows;
    struct sequences row = {0};
    pare_status status = PARE_OK;
    *sums = (struct loss_sums){0};
    for (size_t i = 0; status == PARE_OK && i < count; i++) {
        sequences_clear(&row);
        status = report_progress(loop->job->reporter, "scoring", "rows", i, count);
        if (status == PARE_OK)
            status = corpus_read(loop->corpora->held_out, i, &row);
        if (status == PARE_OK)
            status = learner_measure(learner, &row, sums);
    }
    sequences_free(&row);
    TRY(status);
    return report_progress(loop->job->reporter, "scoring", "rows", count, count);
}

/* Takes over `entry`. */
static pare_status record(struct loop *loop, json_t *entry) {
    TRY(json_push(loop->progress.history, entry));
    return metrics_add(loop->metrics, entry);
}

/* What the best checkpoint is chosen by. */
static double value_of(const struct loop *loop, const json_t *scores) {
    return objective_value(
        &loop->course->learner.objective,
        (struct loss_sums){1, json_number_value(json_field(scores, "held_out_loss")),
                           json_number_value(json_field(scores, "held_out_kl"))});
}

static const json_t *find_scores(const struct loop *loop, size_t step) {
    for (size_t i = 0; i < json_array_size(loop->progress.history); i++) {
        const json_t *entry = json_array_get(loop->progress.history, i);
        if (json_field(entry, "held_out_loss") &&
            (size_t)json_integer_value(json_field(entry, "step")) == step)
            return entry;
    }
    return NULL;
}

static void spell_score(char text[static 64], const struct loop *loop, const json_t *scores,
                        const char *key) {
    snprintf(text, 64, loop->progress.step ? "%.4f (from %.4f)" : "%.4f",
             json_number_value(json_field(scores, key)),
             json_number_value(json_field(find_scores(loop, 0), key)));
}

static void report_scores(const struct loop *loop, const json_t *scores) {
    char loss[64], kl[64] = "";
    spell_score(loss, loop, scores, "held_out_loss");
    if (json_field(scores, "held_out_kl"))
        spell_score(kl, loop, scores, "held_out_kl");
    report(loop->job->reporter, PARE_NOTE, "step %zu: held-out loss %s%s%s", loop->progress.step,
           loss, *kl ? ", KL " : "", kl);
}

/* Scores the model as its files would hold it. */
static pare_status evaluate(struct loop *loop) {
    struct progress *progress = &loop->progress;
    struct loss_sums sums;
    TRY(parameters_apply_as_stored(loop->parameters));
    TRY(measure_held_out(&sums, &loop->learner, loop));
    TRY(parameters_resume(loop->parameters));
    double targets = (double)sums.targets;
    bool distills = objective_distills(&loop->course->learner.objective);
    json_t *scores = json_pack("{sI sf so*}", "step", (json_int_t)progress->step, "held_out_loss",
                               sums.cross_entropy / targets, "held_out_kl",
                               distills ? json_real(fmax(sums.divergence / targets, 0)) : NULL);
    TRY(record(loop, scores));
    report_scores(loop, scores);
    if (loop->job->keeps_last || (progress->step && value_of(loop, scores) >= loop->best_value))
        return PARE_OK;
    loop->best_value = value_of(loop, scores);
    progress->best_step = progress->step;
    /* The first values can be made again, and the last are at hand. */
    if (progress->step == 0 || progress->step == loop->course->optimizer.steps)
        return PARE_OK;
    return best_save(loop->folder, progress->step, loop->saved.best_step, loop->parameters);
}

static pare_status save(struct loop *loop) {
    const struct progress *progress = &loop->progress;
    if (progress->step == loop->saved.step)
        return PARE_OK;
    bool finished = progress->step == loop->course->optimizer.steps;
    TRY(state_save(loop->folder, progress, loop->parameters, finished ? NULL : &loop->optimizer));
    loop->saved = (struct progress){progress->step, progress->best_step, NULL};
    loop->saved_at = omp_get_wtime();
    return PARE_OK;
}

/* The row at `place` in the stream of epochs. */
static size_t row_at(struct loop *loop, size_t place) {
    const pare_train_options *options = &loop->job->options;
    size_t rows = loop->course->rows, epoch = place / rows;
    if (options->no_shuffle)
        return place % rows;
    for (size_t i = 0; epoch != loop->order_epoch && i < rows; i++) {
        size_t other = random_bits(random_mix(options->seed), epoch, i) % (i + 1);
        loop->order[i] = loop->order[other];
        loop->order[other] = (uint32_t)i;
    }
    loop->order_epoch = epoch;
    return loop->order[place % rows];
}

/* Of a step's rows. The last step of a run by epochs may be short. */
static size_t end_place(const struct loop *loop, size_t step) {
    const pare_train_options *options = &loop->job->options;
    size_t end = (step + 1) * loop->course->batch_rows;
    return options->steps.given ? end
                                : size_min(end, loop->course->rows * size_max(options->epochs, 1));
}

static pare_status read_micro_batch(struct loop *loop, size_t place, size_t end) {
    sequences_clear(&loop->batch);
    for (size_t i = place; i < size_min(place + loop->course->micro_batch_rows, end); i++)
        TRY(corpus_read(loop->corpora->training, row_at(loop, i), &loop->batch));
    return PARE_OK;
}

static pare_status show_progress(const struct loop *loop, size_t place) {
    size_t length = loop->job->options.data.seq_length;
    return report_progress(loop->job->reporter, "training", "tokens", place * length,
                           end_place(loop, loop->course->optimizer.steps - 1) * length);
}

/* Stopped half way, it has changed nothing that is saved. */
static pare_status make_step(struct loop *loop) {
    const struct course *course = loop->course;
    size_t step = loop->progress.step, first = step * course->batch_rows,
           end = end_place(loop, step);
    size_t targets = 0, tokens = 0;
    double start = omp_get_wtime(), norm;
    for (size_t place = first; place < end; place += course->micro_batch_rows) {
        TRY(read_micro_batch(loop, place, end));
        tokens += loop->batch.rows.tokens.count;
        for (size_t i = 0; i < loop->batch.rows.tokens.count; i++)
            targets += loop->batch.is_target[i];
    }
    struct loss_sums sums = {0};
    for (size_t place = first; place < end; place += course->micro_batch_rows) {
        TRY(show_progress(loop, place));
        TRY(read_micro_batch(loop, place, end));
        TRY(learner_learn(&loop->learner, &loop->batch, targets, &sums));
    }
    TRY(optimizer_step(&loop->optimizer, step, &norm));
    loop->seconds += omp_get_wtime() - start;
    loop->tokens += tokens;
    double loss = objective_value(&course->learner.objective, sums);
    if (++loop->progress.step % divide_up(course->optimizer.steps, LOSS_NOTES) == 0)
        report(loop->job->reporter, PARE_NOTE, "step %zu: loss %.4f", step + 1, loss);
    return record(loop, json_pack("{sI sf sf sf sI}", "step", (json_int_t)step + 1, "loss", loss,
                                  "lr", scheduled_rate(&course->optimizer, step), "grad_norm", norm,
                                  "tokens", (json_int_t)tokens));
}

/* Also true after a resume, if the run was stopped while it scored. */
static bool lacks_scores(const struct loop *loop) {
    const struct course *course = loop->course;
    size_t step = loop->progress.step;
    return course->held_out_rows &&
           (step == course->optimizer.steps || step % course->eval_every == 0) &&
           !find_scores(loop, step);
}

static pare_status advance(struct loop *loop) {
    if (!lacks_scores(loop))
        TRY(make_step(loop));
    if (lacks_scores(loop))
        TRY(evaluate(loop));
    size_t step = loop->progress.step, every = loop->job->options.save_every;
    bool due = every ? step % every == 0 : omp_get_wtime() - loop->saved_at >= SAVE_SECONDS;
    return due || step == loop->course->optimizer.steps ? save(loop) : PARE_OK;
}

static pare_status begin(struct loop *loop) {
    const struct course *course = loop->course;
    struct progress *progress = &loop->progress;
    loop->order_epoch = SIZE_MAX;
    TRY(ALLOC(loop->order, course->rows));
    TRY(optimizer_open(&loop->optimizer, loop->parameters, &course->optimizer, loop->folder));
    TRY(learner_open(&loop->learner, &course->learner));
    TRY(state_restore(loop->folder, progress, loop->parameters, &loop->optimizer));
    loop->resumed_from = progress->step;
    loop->saved = (struct progress){progress->step, progress->best_step, NULL};
    loop->saved_at = omp_get_wtime();
    if (!progress->step && !(progress->history = json_array()))
        return fail(PARE_NO_MEMORY, "out of memory for the metrics");
    TRY(metrics_open(&loop->metrics, loop->folder, progress->history));
    if (!progress->step)
        return PARE_OK;
    if (course->held_out_rows && !find_scores(loop, progress->best_step))
        return fail(PARE_BAD_INPUT, "the state in %s lacks its best step; delete it to start again",
                    loop->folder);
    report(loop->job->reporter, PARE_NOTE, "going on from step %zu of %zu", progress->step,
           course->optimizer.steps);
    loop->best_value = value_of(loop, find_scores(loop, progress->best_step));
    return parameters_apply(loop->parameters);
}

static pare_status run_steps(struct loop *loop) {
    size_t steps = loop->course->optimizer.steps;
    while (loop->progress.step < steps || lacks_scores(loop)) {
        size_t step = loop->progress.step + !lacks_scores(loop);
        pare_status status = advance(loop);
        if (status == PARE_NOT_FINITE && loop->progress.best_step) {
            report(loop->job->reporter, PARE_WARNING,
                   "training broke down in step %zu (a lower lr may help), so the output is that "
                   "of step %zu: %s",
                   step, loop->progress.best_step, pare_error_message());
            loop->broke_down = true;
            return PARE_OK;
        }
        if (status == PARE_NOT_FINITE && step)
            return error_within(status, "training broke down in step %zu (a lower lr may help)",
                                step);
        if (status == PARE_CANCELLED && loop->progress.step) {
            TRY(save(loop));
            return fail(status,
                        "stopped, with step %zu saved in %s; the same command goes on from there",
                        loop->progress.step, loop->folder);
        }
        TRY(status);
    }
    return steps > loop->resumed_from ? show_progress(loop, end_place(loop, steps - 1)) : PARE_OK;
}

static pare_status take_best(struct loop *loop) {
    struct progress *progress = &loop->progress;
    if (loop->job->keeps_last || !loop->course->held_out_rows)
        progress->best_step = progress->step;
    if (progress->best_step == progress->step && !loop->broke_down)
        return PARE_OK;
    if (progress->best_step)
        return best_restore(loop->folder, progress->best_step, loop->parameters);
    report(
        loop->job->reporter, PARE_WARNING,
        "no step did better on held-out rows than the start, so the output is the model as it was; "
        "try another lr or more data");
    return parameters_reset(loop->parameters, loop->job->options.seed, NULL);
}

pare_status loop_run(struct loop *loop) {
    pare_status status = begin(loop);
    if (status == PARE_OK)
        status = run_steps(loop);
    status = metrics_close(loop->metrics, status);
    optimizer_close(&loop->optimizer);
    learner_close(&loop->learner);
    sequences_free(&loop->batch);
    mem_free(loop->order);
    TRY(status);
    TRY(take_best(loop));
    return parameters_apply_as_stored(loop->parameters);
}
