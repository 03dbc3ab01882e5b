#include "prune/jury.h"

#include <inttypes.h>
#include <math.h>

#include "base/random.h"
#include "eval/scores.h"
#include "prune/carving.h"

/* Shapes that go through the blocks together, and share the source's logits. */
#define MOST_AT_ONCE 8

struct trial {
    const struct shape *shape;
    double *kl;
    struct ends ends;
    struct activations stream;
};

struct sitting {
    struct jury *jury;
    struct trial trials[MOST_AT_ONCE];
    size_t count, shared, predictions;
    struct carving carving;
    struct room room;
    float *reference, *logits, *normed, *widened;
};

struct shape_key key_of(const struct shape *shape) {
    struct shape_key key;
    snprintf(key.text, sizeof key.text, "%016" PRIx64,
             shape_hash(shape, shape->model->block_count));
    return key;
}

void jury_begin(struct jury *jury, const char *root, const char *stage, const char *task,
                size_t total) {
    jury->root = root;
    jury->stage = stage;
    jury->task = task;
    jury->done = 0;
    jury->total = size_max(total, 1);
}

static pare_status show_progress(const struct jury *jury) {
    return report_progress(jury->study->reporter, jury->task, "shapes",
                           size_min(jury->done, jury->total - 1), jury->total);
}

pare_status jury_end(const struct jury *jury) {
    return report_progress(jury->study->reporter, jury->task, "shapes", jury->total, jury->total);
}

static pare_status hear_source(struct jury *jury) {
    struct study *study = jury->study;
    struct course *course = &jury->course;
    if (course->walk.model)
        return PARE_OK;
    TRY(course_open(course, study->model, study->held_out, jury->row_count,
                    study->options->calibration.batch_size, NULL, NULL));
    TRY(course_copy(course, &jury->embedded, &course->source, all_of(&course->source)));
    while (course->passed < study->model->block_count) {
        TRY(course_advance(course, course->passed + 1));
        TRY(show_progress(jury));
    }
    return PARE_OK;
}

static pare_status embed(const struct jury *jury, struct activations *stream,
                         const struct ends *ends) {
    return course_map(&jury->course, stream, &jury->embedded, ends->embedding_map, ends->width);
}

static pare_status pass_block(struct sitting *s, const struct shape *shape, size_t index,
                              struct activations *stream) {
    if (shape->cuts[index].is_gone)
        return PARE_OK;
    if (!s->carving.block)
        TRY(carving_open(&s->carving, s->jury->study, shape, index));
    TRY(course_run(&s->jury->course, stream, s->carving.block));
    return show_progress(s->jury);
}

static pare_status extend_prefix(struct sitting *s) {
    struct jury *jury = s->jury;
    const struct shape *shape = s->trials->shape;
    if (!jury->prefix.backend || jury->prefix_blocks > s->shared ||
        jury->prefix_hash != shape_hash(shape, jury->prefix_blocks)) {
        TRY(embed(jury, &jury->prefix, &s->trials->ends));
        jury->prefix_blocks = 0;
    }
    while (jury->prefix_blocks < s->shared)
        TRY(carving_close(&s->carving, pass_block(s, shape, jury->prefix_blocks++, &jury->prefix)));
    jury->prefix_hash = shape_hash(shape, s->shared);
    return PARE_OK;
}

static bool share_block(const struct shape *a, const struct shape *b, size_t index) {
    return shape_hash(a, 0) == shape_hash(b, 0) && cuts_equal(&a->cuts[index], &b->cuts[index]);
}

static pare_status walk_trials(struct sitting *s) {
    struct jury *jury = s->jury;
    struct trial *end = s->trials + s->count;
    for (struct trial *trial = s->trials; trial < end; trial++)
        TRY(ends_open(&trial->ends, jury->study, trial->shape));
    if (s->shared)
        TRY(extend_prefix(s));
    for (struct trial *trial = s->trials; trial < end; trial++)
        TRY(s->shared
                ? course_copy(&jury->course, &trial->stream, &jury->prefix, all_of(&jury->prefix))
                : embed(jury, &trial->stream, &trial->ends));
    for (size_t i = s->shared; i < jury->study->model->block_count; i++)
        for (struct trial *trial = s->trials; trial < end; trial++) {
            TRY(pass_block(s, trial->shape, i, &trial->stream));
            if (trial + 1 == end || !share_block(trial->shape, trial[1].shape, i))
                carving_close(&s->carving, PARE_OK);
        }
    return PARE_OK;
}

/* The head's map goes onto the few tokens, not onto the whole vocabulary. */
static pare_status trial_logits(const struct sitting *s, const struct trial *trial, size_t first,
                                size_t count) {
    const struct model *model = s->jury->study->model;
    const struct ends *ends = &trial->ends;
    float *stream;
    TRY(stream_rows(&stream, &trial->stream, first, count));
    TRY(RUN(model->backend, rms_norm, s->normed, stream, count,
            (struct norm){ends->gains, ends->width, model->head->epsilon,
                          .offset = model->head->vectors->offset}));
    if (ends->head_map)
        TRY(CONTRACT(model->backend, s->widened, plain(s->normed), transposed(ends->head_map),
                     count, model->width, ends->width, 1, .exact = true));
    return linear_project(model->backend, NULL,
                          &(struct projection){model->head->linears,
                                               1,
                                               {s->logits},
                                               ends->head_map ? s->widened : s->normed,
                                               count,
                                               false});
}

static bool is_scored(const struct rows *rows, size_t token) {
    return !rows->is_context || !rows->is_context[token];
}

static pare_status score_chunk(struct sitting *s, size_t first, size_t count) {
    const struct model *model = s->jury->study->model;
    const struct rows *rows = s->jury->study->held_out;
    const int32_t *targets = rows->tokens.ids + first + 1;
    struct token_score scores[MOST_LOGIT_ROWS];
    float *source;
    TRY(stream_rows(&source, &s->jury->course.source, first, count));
    TRY(head_logits(model->head, model->backend, s->reference, source, count, s->normed));
    for (const struct trial *trial = s->trials; trial < s->trials + s->count; trial++) {
        TRY(trial_logits(s, trial, first, count));
        TRY(RUN(
            model->backend, score,
            &(struct scoring){scores, s->logits, s->reference, targets, count, model->vocabulary}));
        for (size_t i = 0; i < count; i++)
            *trial->kl += is_scored(rows, first + i) ? scores[i].divergence : 0;
        if (!isfinite(*trial->kl))
            return fail_not_finite(model, model->head);
    }
    for (size_t i = 0; i < count; i++)
        s->predictions += is_scored(rows, first + i);
    return show_progress(s->jury);
}

/* The last token of a row predicts nothing. */
static pare_status score_trials(struct sitting *s) {
    const struct model *model = s->jury->study->model;
    const struct rows *rows = s->jury->study->held_out;
    size_t chunk = size_min(logit_rows(model->vocabulary), s->jury->course.longest);
    TRY(ON_DEVICE(&s->room, s->reference, chunk * model->vocabulary));
    TRY(ON_DEVICE(&s->room, s->logits, chunk * model->vocabulary));
    TRY(ON_DEVICE(&s->room, s->normed, chunk * model->width));
    TRY(ON_DEVICE(&s->room, s->widened, chunk * model->width));
    TRY(block_load(model->head, model->backend));
    for (size_t row = 0; row < s->jury->row_count; row++)
        for (size_t at = row_start(rows, row); at + 1 < rows->ends[row]; at += chunk)
            TRY(score_chunk(s, at, size_min(chunk, rows->ends[row] - 1 - at)));
    size_t predictions = size_max(s->predictions, 1);
    for (size_t i = 0; i < s->count; i++)
        *s->trials[i].kl = fmax(*s->trials[i].kl / (double)predictions, 0);
    return PARE_OK;
}

static pare_status hold(struct sitting *s) {
    TRY(hear_source(s->jury));
    TRY(walk_trials(s));
    return score_trials(s);
}

static pare_status adjourn(struct sitting *s, pare_status status) {
    for (size_t i = 0; i < s->count; i++) {
        room_leave(&s->trials[i].ends.room, PARE_OK);
        activations_close(&s->trials[i].stream);
    }
    block_unload(s->jury->study->model->head, s->room.backend);
    return room_leave(&s->room, carving_close(&s->carving, status));
}

pare_status jury_try(struct jury *jury, const struct shape *shapes, size_t count, size_t shared,
                     double *kls) {
    for (size_t next = 0; next < count;) {
        struct sitting s = {jury, .shared = shared,
                            .room = {.backend = jury->study->model->backend}};
        for (; next < count && s.count < MOST_AT_ONCE; next++)
            if (isnan(kls[next])) {
                kls[next] = 0;
                s.trials[s.count++] = (struct trial){&shapes[next], .kl = &kls[next]};
            }
        if (s.count)
            TRY(adjourn(&s, hold(&s)));
    }
    return PARE_OK;
}

/* It is held only to read and to write, so that runs which share it judge at the same time. */
static pare_status open_notes(const struct jury *jury, struct shelf *shelf) {
    const struct study *study = jury->study;
    return study_open_shelf(
        study, shelf, jury->root, jury->stage,
        json_pack("{so}", "held_out", rows_identity(study->held_out, jury->row_count)));
}

pare_status jury_recall(const struct jury *jury, const struct shape *shapes, size_t count,
                        double *kls) {
    struct shelf shelf;
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++)
        hash = random_mix(hash + shape_hash(&shapes[i], shapes[i].model->block_count));
    TRY(comm_check_same(jury->study->comm, hash, "shapes to judge"));
    pare_status status = open_notes(jury, &shelf);
    for (size_t i = 0; i < count; i++) {
        const json_t *noted = json_field(shelf.notes, key_of(&shapes[i]).text);
        kls[i] = json_is_number(noted) ? json_number_value(noted) : NAN;
    }
    TRY(shelf_close(&shelf, status));
    return comm_broadcast(jury->study->comm, kls, count * sizeof *kls, 0);
}

static pare_status add_notes(const struct jury *jury, struct shelf *shelf,
                             const struct shape *shapes, size_t count, const double *kls) {
    TRY(open_notes(jury, shelf));
    size_t before = json_object_size(shelf->notes);
    for (size_t i = 0; i < count; i++)
        TRY(json_put(shelf->notes, key_of(&shapes[i]).text, json_real(kls[i])));
    return json_object_size(shelf->notes) > before ? shelf_save(shelf) : PARE_OK;
}

pare_status jury_note(struct jury *jury, const struct shape *shapes, size_t count,
                      const double *kls) {
    struct shelf shelf;
    jury->done += count;
    if (!comm_leads(jury->study->comm))
        return PARE_OK;
    return shelf_close(&shelf, add_notes(jury, &shelf, shapes, count, kls));
}

pare_status jury_judge(struct jury *jury, const struct shape *shapes, size_t count, size_t shared,
                       double *kls) {
    struct comm *comm = jury->study->comm;
    TRY(jury_recall(jury, shapes, count, kls));
    for (size_t first = 0, end = 0; first < count; first = end) {
        size_t unknown = 0;
        while (end < count && unknown < MOST_AT_ONCE * comm->size)
            unknown += isnan(kls[end++]) != 0;
        /* No KL is below 0, so that can stand for another rank's. */
        for (size_t i = first, index = 0; i < end; i++)
            if (isnan(kls[i]) && !share_holds(rank_share(comm, unknown), index++))
                kls[i] = 0;
        TRY(jury_try(jury, shapes + first, end - first, shared, kls + first));
        TRY(comm_reduce(comm, kls + first, end - first, REDUCE_MAX));
        TRY(jury_note(jury, shapes + first, end - first, kls + first));
    }
    return PARE_OK;
}

void jury_close(struct jury *jury) {
    activations_close(&jury->prefix);
    activations_close(&jury->embedded);
    course_close(&jury->course);
}
