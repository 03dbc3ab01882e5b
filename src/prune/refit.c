#include "prune/refit.h"

#include <math.h>

#include "checkpoint/manifest.h"
#include "prune/imitation.h"
#include "prune/observation.h"

struct refitter {
    struct study *study;
    struct shape *shape;
    size_t tuning_passes;
    struct shelf shelf;
    struct meter meter;
    struct course course;
    struct activations student, trial, narrowed_source;
    struct carving carving;
    struct ends ends;
    struct room room; /* of one step */
};

/* A norm as the source has it, and as the student does. */
struct norm_pair {
    const struct block *source;
    const float *source_gains, *gains;
    const float *map; /* what estimates the first from the second so far; NULL for the identity */
    const float *weights; /* host, for each token */
    bool is_last;         /* then they are the last block's */
};

static pare_status add_norm_row(const struct refitter *r, const struct norm_pair *pair,
                                const struct halves *halves, float *wanted, float *given,
                                size_t row) {
    const struct rows *rows = r->study->rows;
    const struct regression *regression = half_at(halves, row_start(rows, row));
    struct backend *backend = r->room.backend;
    size_t first = row_start(rows, row), tokens = row_length(rows, row);
    size_t full = regression->outputs, width = regression->inputs;
    float *source, *student;
    TRY(stream_rows(&source, &r->course.source, first, tokens));
    TRY(stream_rows(&student, &r->student, first, tokens));
    struct norm norm = block_norm(pair->source, pair->source->vectors);
    norm.gains = pair->source_gains;
    TRY(RUN(backend, rms_norm, wanted, source, tokens, norm));
    norm.gains = pair->gains;
    norm.width = width;
    TRY(RUN(backend, rms_norm, given, student, tokens, norm));
    TRY(pair->map ? CONTRACT(backend, wanted, plain(given), transposed(pair->map), tokens, full,
                             width, -1, .accumulate = true)
                  : REARRANGE(backend, wanted, given, tokens, full, .subtract = true));
    if (pair->is_last)
        TRY(head_weights(backend, regression->roots, pair->weights + first, source, tokens, full));
    return regression_add(regression, given, wanted,
                          pair->is_last ? regression->roots : pair->weights + first, tokens);
}

/* Regresses what the map misses of the source's normed stream on the student's. */
static pare_status compare_norms(struct halves *halves, struct refitter *r,
                                 const struct norm_pair *pair) {
    size_t full = r->study->model->width, width = r->shape->width, longest = r->course.longest;
    float *wanted, *given;
    TRY(halves_open(halves, &r->room, width, full, r->study->rows));
    TRY(ON_DEVICE(&r->room, wanted, longest * full));
    TRY(ON_DEVICE(&r->room, given, longest * width));
    for (size_t row = r->course.own.first; row < share_end(r->course.own); row++)
        TRY(add_norm_row(r, pair, halves, wanted, given, row));
    return halves_add_up(halves, r->study->comm);
}

static pare_status upload_gains(float **gains, struct room *room, const struct vector *norm) {
    TRY(ON_DEVICE(room, *gains, norm->stored.columns));
    return upload_decoded(room->backend, *gains, &norm->stored, norm->module, norm->part);
}

static pare_status fit_readers(struct refitter *r, size_t index) {
    const struct block *source = r->study->model->blocks[index];
    struct carving *carving = &r->carving;
    struct halves halves;
    struct metric costs = {0};
    float *gains, *weights;
    const float *missed;
    TRY(upload_gains(&gains, &r->room, source->vectors));
    TRY(study_input_metric(&weights, &costs.diagonal, r->study, index, &r->room));
    TRY(compare_norms(&halves, r,
                      &(struct norm_pair){source, gains, carving->block->vectors->device,
                                          carving->map, weights, false}));
    TRY(halves_solve(&missed, &halves, costs));
    return missed ? carving_add_readers(carving, source, missed) : PARE_OK;
}

/* The first block after this one that remains, or the end. */
static size_t next_kept(const struct shape *shape, size_t index) {
    do
        index++;
    while (index < shape->model->block_count && shape->cuts[index].is_gone);
    return index;
}

static pare_status fit_block(struct refitter *r, size_t index, const char *path) {
    const struct activations *targets = &r->course.source;
    size_t next = next_kept(r->shape, index);
    TRY(course_advance(&r->course, index));
    TRY(carving_open_values(&r->carving, r->study, r->shape, index));
    if (r->shape->width < r->study->model->width)
        TRY(room_leave(&r->room, fit_readers(r, index)));
    TRY(course_advance(&r->course, next));
    if (shape_moves_stream(r->shape)) {
        TRY(course_copy(&r->course, &r->narrowed_source, targets, r->carving.narrowing.stream));
        targets = &r->narrowed_source;
    }
    struct imitation task = {r->study, &r->carving, &r->course, &r->student, targets, next - 1};
    TRY(fit_writers(&task, &r->trial));
    if (r->tuning_passes)
        TRY(ON_LEADER(r->study->comm, tune_carving(&task, r->tuning_passes)));
    return ON_LEADER(r->study->comm, carving_save(&r->carving, path));
}

/* The stream moves on through the saved block, so a resumed run sees what the first one saw. */
static pare_status pass_block(struct refitter *r, size_t index) {
    TRY(carving_open(&r->carving, r->study, r->shape, index));
    return course_run(&r->course, &r->student, r->carving.block);
}

/* With a tied head only the norm's gains are free, each by a regression of its own. */
static pare_status fit_gains(struct refitter *r, const struct halves *halves) {
    float *factors;
    TRY(halves_slopes(&factors, &r->room, halves, stream_selection(r->study, r->shape).places));
    for (size_t i = 0; i < r->shape->width; i++)
        factors[i] += 1;
    return scale_gains(&r->room, r->ends.gains, r->shape->width,
                       r->study->model->head->vectors->offset, factors);
}

static pare_status fit_head_map(struct refitter *r, const struct halves *halves) {
    const struct model *model = r->study->model;
    struct ends *ends = &r->ends;
    struct metric costs = {0};
    const float *missed;
    TRY(head_costs(&costs.diagonal, r->study, &r->room));
    TRY(halves_solve(&missed, halves, costs));
    if (!ends->head_map)
        TRY(input_map(&ends->head_map, &ends->room, model->width, NULL, all_of(&r->student)));
    return missed ? RUN(model->backend, add_rows, ends->head_map, NULL, missed, 1,
                        model->width * ends->width)
                  : PARE_OK;
}

static pare_status fit_head(struct refitter *r, const char *path) {
    const struct model *model = r->study->model;
    struct ends *ends = &r->ends;
    struct halves halves;
    float *gains, *weights;
    TRY(course_advance(&r->course, model->block_count));
    TRY(upload_gains(&gains, &r->room, model->head->vectors));
    TRY(fisher_token_weights(&r->study->fisher,
                             fisher_stream(&r->study->fisher, model->block_count - 1), &r->room,
                             &weights));
    TRY(compare_norms(
        &halves, r,
        &(struct norm_pair){model->head, gains, ends->gains, ends->head_map, weights, true}));
    TRY(model->tied ? fit_gains(r, &halves) : fit_head_map(r, &halves));
    return ON_LEADER(r->study->comm, ends_save(ends, path));
}

static pare_status start_streams(struct refitter *r) {
    struct study *study = r->study;
    TRY(study_need_fisher(study));
    r->meter =
        (struct meter){study->reporter, r->tuning_passes ? "refitting and tuning" : "refitting",
                       study->rows->tokens.count, 0, 0};
    /* The source's blocks run once, and the student's twice. */
    r->meter.work = 3 * walk_work(study->model, r->meter.tokens);
    TRY(course_open(&r->course, study->model, study->rows, study->rows->count,
                    study->options->calibration.batch_size, &r->meter, study->comm));
    TRY(ends_open(&r->ends, study, r->shape));
    return course_map(&r->course, &r->student, &r->course.source, r->ends.embedding_map,
                      r->shape->width);
}

static pare_status refit(struct refitter *r) {
    struct study *study = r->study;
    struct shape *shape = r->shape;
    const struct model *model = study->model;
    const char *ends, *path;
    TRY(study_open_shelf(study, &r->shelf, study->workplace, "refit",
                         json_pack("{so sI}", "shape",
                                   json_hash(shape_hash(shape, model->block_count)), "tunes",
                                   (json_int_t)r->tuning_passes)));
    TRY(ARENA_PRINTF(&study->arena, ends, "%s/ends", r->shelf.folder));
    bool is_finished, is_saved, has_changed = shape->width < model->width;
    TRY(leader_finds(study->comm, &is_finished, path_is_file, ends));
    if (!is_finished)
        TRY(start_streams(r));
    for (size_t i = 0; i < model->block_count; i++) {
        has_changed |= shape_cuts_block(shape, i) || next_kept(shape, i) > i + 1;
        if (shape->cuts[i].is_gone)
            continue;
        TRY(ARENA_PRINTF(&study->arena, path, "%s/block-%zu", r->shelf.folder, i));
        TRY(leader_finds(study->comm, &is_saved, path_is_file, path));
        if (has_changed && !is_finished && !is_saved)
            TRY(carving_close(&r->carving, fit_block(r, i, path)));
        shape->cuts[i].parcel = has_changed ? path : NULL;
        if (!is_finished)
            TRY(carving_close(&r->carving, pass_block(r, i)));
    }
    if (!is_finished) {
        TRY(fit_head(r, ends));
        TRY(meter_advance(&r->meter, r->meter.work - r->meter.done));
    }
    shape->ends = ends;
    return PARE_OK;
}

pare_status refit_shape(struct shape *shape, struct study *study, size_t tuning_passes) {
    struct refitter r = {study, shape, tuning_passes, .room = {.backend = study->model->backend}};
    pare_status status = room_leave(&r.room, refit(&r));
    room_leave(&r.ends.room, PARE_OK);
    activations_close(&r.student);
    activations_close(&r.trial);
    activations_close(&r.narrowed_source);
    course_close(&r.course);
    return shelf_close(&r.shelf, status);
}
