#include "prune/refit.h"

#include <math.h>

#include "checkpoint/manifest.h"
#include "fit/tuning.h"
#include "prune/observation.h"

#define TUNING_RATE 5e-3F
#define TUNING_PASSES 2

struct refitter {
    struct study *study;
    struct shape *shape;
    bool tunes;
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
    const float *source_gains, *gains;
    float epsilon;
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
    TRY(RUN(backend, rms_norm, wanted, source, tokens,
            (struct norm){pair->source_gains, full, .epsilon = pair->epsilon}));
    TRY(RUN(backend, rms_norm, given, student, tokens,
            (struct norm){pair->gains, width, .epsilon = pair->epsilon}));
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
    for (size_t row = 0; row < r->study->rows->count; row++)
        TRY(add_norm_row(r, pair, halves, wanted, given, row));
    return PARE_OK;
}

static pare_status upload_gains(float **gains, struct room *room, const struct vector *norm) {
    TRY(ON_DEVICE(room, *gains, norm->stored.columns));
    return upload_decoded(room->backend, *gains, &norm->stored, norm->module, norm->part);
}

static pare_status fit_readers(struct refitter *r, size_t index, size_t junction) {
    const struct block *source = r->study->model->blocks[index];
    const struct junction *group = &source->junctions[junction];
    struct carving *carving = &r->carving;
    struct halves halves;
    struct metric costs = {0};
    float *gains, *weights;
    const float *missed;
    TRY(upload_gains(&gains, &r->room, group->gains));
    TRY(fisher_token_weights(&r->study->fisher, group->readers, &r->room, &weights));
    TRY(fisher_input_costs(&r->study->fisher, group->readers, &r->room, &costs.diagonal));
    TRY(compare_norms(&halves, r,
                      &(struct norm_pair){gains, carving->block->junctions[junction].gains->device,
                                          source->epsilon, carving->maps[junction], weights,
                                          false}));
    TRY(halves_solve(&missed, &halves, costs));
    size_t first = (size_t)(group->readers - source->linears);
    for (size_t i = first; missed && i < first + group->reader_count; i++) {
        struct selection kept = carving->narrowing.rows[i];
        float *rows;
        TRY(source_rows(&rows, &r->room, &source->linears[i], kept));
        TRY(CONTRACT(r->room.backend, carving->values[i], plain(rows), plain(missed), kept.count,
                     r->shape->width, source->width, 1, .accumulate = true, .exact = true));
        TRY(linear_show_values(&carving->block->linears[i], r->room.backend, carving->values[i]));
    }
    return PARE_OK;
}

/* What errors cost in some channels of the stream, after one of the source's blocks. */
static pare_status stream_costs(struct metric *costs, const struct study *study, struct room *room,
                                size_t block, struct selection stream) {
    struct metric all;
    TRY(fisher_outputs(&study->fisher, block_writer(study->model->blocks[block]), room, &all));
    TRY(ON_DEVICE(room, costs->square, stream.count * stream.count));
    TRY(ON_HOST(room, costs->diagonal, stream.count));
    TRY(REARRANGE(room->backend, costs->square, all.square, stream.count, stream.count, 0,
                  study->model->width, stream.places, stream.places, .symmetric = true));
    return read_diagonal(room->backend, costs->diagonal, costs->square, stream.count);
}

struct writer_fit {
    struct halves halves;
    const struct activations *targets;
    size_t junction;
    float *gradients, *weights; /* host: for each token, and for those of a row */
    float *excess;
};

/* As in tuning, a token's loss is about the root of its squared error. The first of a row can miss
 * by a thousand times what the others do, and would rule. */
static pare_status weigh_errors(const struct writer_fit *fit, size_t first, size_t tokens) {
    float typical;
    TRY(PROFILE(fit->halves.of->backend, fit->excess, tokens, fit->halves.of->outputs,
                .row_squares = fit->weights));
    TRY(median_of(&typical, fit->weights, tokens));
    for (size_t i = 0; i < tokens; i++)
        fit->weights[i] =
            typical > 0 ? fit->gradients[first + i] / sqrtf(fit->weights[i] + typical) : 0;
    return PARE_OK;
}

static pare_status see_errors(void *user, const struct passage *passage) {
    const struct writer_fit *fit = user;
    const struct regression *regression = half_at(&fit->halves, passage->first);
    size_t tokens = passage->tokens, width = regression->outputs;
    float *target;
    TRY(stream_rows(&target, fit->targets, passage->first, tokens));
    TRY(copy_floats(regression->backend, fit->excess, passage->output, tokens, width));
    TRY(REARRANGE(regression->backend, fit->excess, target, tokens, width, .subtract = true));
    TRY(weigh_errors(fit, passage->first, tokens));
    return regression_add(regression, passage->inputs[fit->junction], fit->excess, fit->weights,
                          tokens);
}

static pare_status fit_writer(struct refitter *r, size_t last, const struct activations *targets) {
    const struct block *block = r->carving.block;
    struct linear *writer = block_writer(block);
    float *values = r->carving.values[block->linear_count - 1];
    size_t inputs = writer->stored.weights.columns;
    struct writer_fit fit = {.targets = targets, .junction = block->junction_count - 1};
    TRY(halves_open(&fit.halves, &r->room, inputs, block->width, r->study->rows));
    TRY(ON_DEVICE(&r->room, fit.excess, r->course.longest * block->width));
    TRY(ON_HOST(&r->room, fit.weights, r->course.longest));
    TRY(fisher_token_gradients(&r->study->fisher, block_writer(r->study->model->blocks[last]),
                               &r->room, &fit.gradients));
    TRY(course_copy(&r->course, &r->trial, &r->student, all_of(&r->student)));
    TRY(course_watch(&r->course, &r->trial, block, see_errors, &fit));
    struct metric costs;
    const float *excess;
    TRY(stream_costs(&costs, r->study, &r->room, last, r->carving.narrowing.stream));
    TRY(halves_solve(&excess, &fit.halves, costs));
    if (excess)
        TRY(REARRANGE(r->room.backend, values, excess, block->width, inputs, .subtract = true));
    return linear_show_values(writer, r->room.backend, values);
}

static pare_status run_tuner(struct tuner *tuner, struct room *room,
                             const struct tuning_task *task) {
    const struct carving *carving = task->carving;
    const struct linear *last = block_writer(task->study->model->blocks[task->last_block]);
    float *weights;
    TRY(stream_costs(&tuner->costs, task->study, room, task->last_block,
                     carving->narrowing.stream));
    TRY(fisher_token_gradients(&task->study->fisher, last, room, &weights));
    tuner->weights = weights;
    TRY(tuner_open(tuner));
    for (size_t i = 0; i < carving->block->linear_count; i++)
        TRY(tuner_add_weights(tuner, &carving->block->linears[i], carving->values[i], TUNING_RATE));
    TRY(tuner_add_vectors(tuner, TUNING_RATE));
    return tuner_run(tuner, task->passes);
}

pare_status tune_carving(const struct tuning_task *task) {
    struct walker walker = course_walker(task->course, task->inputs);
    struct tuner tuner = {task->carving->block, &walker, .targets = task->targets};
    struct room room = {.backend = task->study->model->backend};
    pare_status status = run_tuner(&tuner, &room, task);
    tuner_close(&tuner);
    return room_leave(&room, status);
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
    for (size_t i = 0; i < r->carving.block->junction_count; i++)
        if (r->carving.block->junctions[i].gains && r->shape->width < r->study->model->width)
            TRY(room_leave(&r->room, fit_readers(r, index, i)));
    TRY(course_advance(&r->course, next));
    if (shape_moves_stream(r->shape)) {
        TRY(course_copy(&r->course, &r->narrowed_source, targets, r->carving.narrowing.stream));
        targets = &r->narrowed_source;
    }
    TRY(room_leave(&r->room, fit_writer(r, next - 1, targets)));
    if (r->tunes)
        TRY(tune_carving(&(struct tuning_task){r->study, &r->carving, &r->course, &r->student,
                                               targets, next - 1, TUNING_PASSES}));
    return carving_save(&r->carving, path);
}

/* The stream moves on through the saved block, so a resumed run sees what the first one saw. */
static pare_status pass_block(struct refitter *r, size_t index) {
    TRY(carving_open(&r->carving, r->study, r->shape, index));
    return course_run(&r->course, &r->student, r->carving.block);
}

/* With a tied head only the norm's gains are free, each by a regression of its own. */
static pare_status fit_gains(struct refitter *r, const struct halves *halves) {
    const struct regression *regression = halves->of;
    struct backend *backend = r->room.backend;
    size_t width = r->shape->width;
    float *kept, *missed, *squares;
    TRY(halves_join(halves));
    TRY(ON_DEVICE(&r->room, kept, width * width));
    TRY(ON_HOST(&r->room, missed, width));
    TRY(ON_HOST(&r->room, squares, width));
    TRY(REARRANGE(backend, kept, regression->cross, width, width,
                  .row_order = stream_selection(r->study, r->shape).places));
    TRY(read_diagonal(backend, missed, kept, width));
    TRY(read_diagonal(backend, squares, regression->gram, width));
    for (size_t i = 0; i < width; i++)
        missed[i] = 1 + (squares[i] > 0 ? missed[i] / squares[i] : 0);
    return REARRANGE(backend, r->ends.gains, r->ends.gains, 1, width, .column_gains = missed);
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
    TRY(fisher_token_weights(&r->study->fisher, block_writer(model->blocks[model->block_count - 1]),
                             &r->room, &weights));
    TRY(compare_norms(&halves, r,
                      &(struct norm_pair){gains, ends->gains, model->head->epsilon, ends->head_map,
                                          weights, true}));
    TRY(model->tied ? fit_gains(r, &halves) : fit_head_map(r, &halves));
    return ends_save(ends, path);
}

static pare_status start_streams(struct refitter *r) {
    struct study *study = r->study;
    TRY(study_need_fisher(study));
    r->meter = (struct meter){study->reporter, r->tunes ? "refitting and tuning" : "refitting",
                              study->rows->tokens.count, 0, 0};
    /* The source's blocks run once, and the student's twice. */
    r->meter.work = 3 * walk_work(study->model, r->meter.tokens);
    TRY(course_open(&r->course, study->model, study->rows, study->rows->count,
                    study->options->calibration.batch_size, &r->meter));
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
                         json_pack("{so sb}", "shape",
                                   json_hash(shape_hash(shape, model->block_count)), "tunes",
                                   r->tunes)));
    TRY(ARENA_PRINTF(&study->arena, ends, "%s/ends", r->shelf.folder));
    bool is_finished = path_is_file(ends), has_changed = shape->width < model->width;
    if (!is_finished)
        TRY(start_streams(r));
    for (size_t i = 0; i < model->block_count; i++) {
        has_changed |= shape_cuts_block(shape, i) || next_kept(shape, i) > i + 1;
        if (shape->cuts[i].is_gone)
            continue;
        TRY(ARENA_PRINTF(&study->arena, path, "%s/block-%zu", r->shelf.folder, i));
        if (has_changed && !is_finished && !path_is_file(path))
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

pare_status refit_shape(struct shape *shape, struct study *study, bool tunes) {
    struct refitter r = {study, shape, tunes, .room = {.backend = study->model->backend}};
    pare_status status = room_leave(&r.room, refit(&r));
    room_leave(&r.ends.room, PARE_OK);
    activations_close(&r.student);
    activations_close(&r.trial);
    activations_close(&r.narrowed_source);
    course_close(&r.course);
    return shelf_close(&r.shelf, status);
}
