#include "train/loop.h"

#include <omp.h>
#include <stdio.h>

#include "base/random.h"
#include "base/report.h"

#define SAVE_SECONDS 600
#define LOSS_NOTES ((size_t)20)

/* Takes over `entry`. */
static pare_status record(struct loop *loop, json_t *entry) {
    TRY(json_push(loop->progress.history, entry));
    return loop->metrics ? metrics_add(loop->metrics, entry) : PARE_OK;
}

static const json_t *find_scores(const struct loop *loop, size_t step) {
    for (size_t i = 0; i < json_array_size(loop->progress.history); i++) {
        const json_t *entry = json_array_get(loop->progress.history, i);
        if (json_field(entry, loop->lessons->score_key) &&
            (size_t)json_integer_value(json_field(entry, "step")) == step)
            return entry;
    }
    return NULL;
}

/* Scores the model as its files would hold it. */
static pare_status evaluate(struct loop *loop) {
    struct progress *progress = &loop->progress;
    struct lessons *lessons = loop->lessons;
    json_t *scores;
    TRY(parameters_apply_as_stored(loop->parameters));
    loop->can_save = true;
    TRY(lessons->score(lessons, progress->step, find_scores(loop, 0), &scores));
    loop->can_save = false;
    TRY(record(loop, scores));
    TRY(parameters_resume(loop->parameters));
    double value = lessons->badness(lessons, scores);
    if (loop->job->keeps_last || (progress->step && value >= loop->best_value))
        return PARE_OK;
    loop->best_value = value;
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

size_t loop_row_at(struct loop *loop, size_t place) {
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

size_t loop_end_place(const struct loop *loop, size_t step) {
    const pare_train_options *options = &loop->job->options;
    size_t end = (step + 1) * loop->course->batch_rows;
    return options->steps.given ? end
                                : size_min(end, loop->course->rows * size_max(options->epochs, 1));
}

bool loop_is_noted(const struct loop *loop) {
    return (loop->progress.step + 1) % divide_up(loop->course->optimizer.steps, LOSS_NOTES) == 0;
}

static pare_status make_step(struct loop *loop) {
    double start = omp_get_wtime();
    uint64_t sent = loop->job->comm->sent_bytes;
    json_t *entry;
    TRY(loop->lessons->step(loop->lessons, loop, &entry));
    loop->sent_bytes += loop->job->comm->sent_bytes - sent;
    loop->seconds += omp_get_wtime() - start;
    loop->tokens += (uint64_t)json_integer_value(json_field(entry, "tokens"));
    loop->progress.step++;
    return record(loop, entry);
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
    double unsaved = omp_get_wtime() - loop->saved_at;
    TRY(comm_reduce(loop->job->comm, &unsaved, 1, REDUCE_MAX));
    bool due = every ? step % every == 0 : unsaved >= SAVE_SECONDS;
    return due || step == loop->course->optimizer.steps ? save(loop) : PARE_OK;
}

static pare_status begin(struct loop *loop) {
    const struct course *course = loop->course;
    struct progress *progress = &loop->progress;
    loop->order_epoch = SIZE_MAX;
    TRY(ALLOC(loop->order, course->rows));
    TRY(optimizer_open(&loop->optimizer, loop->parameters, &course->optimizer, loop->folder));
    TRY(loop->lessons->begin(loop->lessons, loop));
    TRY(state_restore(loop->folder, progress, loop->parameters, &loop->optimizer));
    loop->resumed_from = progress->step;
    loop->saved = (struct progress){progress->step, progress->best_step, NULL};
    loop->saved_at = omp_get_wtime();
    if (!progress->step && !(progress->history = json_array()))
        return fail(PARE_NO_MEMORY, "out of memory for the metrics");
    if (comm_leads(loop->job->comm))
        TRY(metrics_open(&loop->metrics, loop->folder, progress->history));
    if (!progress->step)
        return PARE_OK;
    if (course->held_out_rows && !find_scores(loop, progress->best_step))
        return fail(PARE_BAD_INPUT, "the state in %s lacks its best step; delete it to start again",
                    loop->folder);
    report(loop->job->reporter, PARE_NOTE, "going on from step %zu of %zu", progress->step,
           course->optimizer.steps);
    loop->best_value =
        loop->lessons->badness(loop->lessons, find_scores(loop, progress->best_step));
    TRY(fp8_take_scales(&loop->parameters->fp8));
    return parameters_apply(loop->parameters);
}

/* The first failure is the one to tell of. */
static pare_status save_after(struct loop *loop, pare_status failure) {
    char cause[1024];
    snprintf(cause, sizeof cause, "%s", pare_error_message());
    if (save(loop) != PARE_OK)
        return fail(failure, "%s", cause);
    return fail(failure, "%s (step %zu is saved in %s)", cause, loop->progress.step, loop->folder);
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
        /* The other ranks know nothing of it, and would not join in. */
        if (status != PARE_OK && loop->can_save && loop->progress.step &&
            loop->job->comm->size == 1)
            return save_after(loop, status);
        TRY(status);
    }
    return PARE_OK;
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
    loop->lessons->end(loop->lessons);
    mem_free(loop->order);
    TRY(status);
    TRY(take_best(loop));
    return parameters_apply_as_stored(loop->parameters);
}
