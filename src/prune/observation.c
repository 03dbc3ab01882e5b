#include "prune/observation.h"

#include <math.h>

#include "prune/stakes.h"

static bool refits(const struct observation *o) {
    return !o->study->options->no_refit;
}

/* For Minitron's scores, which are the same with a refit and without. */
static bool counts(const struct observation *o, size_t token) {
    const bool *is_context = o->study->rows->is_context;
    return token < o->study->given_tokens && !(is_context && is_context[token]);
}

/* Minitron's statistic is the norm, over rows, of each row's mean magnitude. */
static pare_status add_magnitudes(struct observation *o, const struct passage *passage,
                                  size_t junction) {
    size_t columns = junction_width(&o->block->junctions[junction]), counted = 0;
    TRY(RUN(o->room.backend, download, o->row, passage->inputs[junction],
            passage->tokens * columns * sizeof *o->row));
    memset(o->sums, 0, columns * sizeof *o->sums);
    for (size_t token = 0; token < passage->tokens; token++) {
        if (!counts(o, passage->first + token))
            continue;
        counted++;
#pragma omp simd
        for (size_t i = 0; i < columns; i++)
            o->sums[i] += fabsf(o->row[token * columns + i]);
    }
    for (size_t i = 0; counted && i < columns; i++)
        o->squared_means[junction][i] += pow(o->sums[i] / (double)counted, 2);
    return PARE_OK;
}

/* One minus the cosine, from three lengths, which stays exact where the two are nearly alike. */
static pare_status add_distance(struct observation *o, const struct passage *passage) {
    struct backend *backend = o->room.backend;
    size_t tokens = passage->tokens, width = o->block->width, counted = 0;
    float *input, *before = o->squares, *after = before + tokens, *between = after + tokens;
    TRY(stream_rows(&input, o->layer_input, passage->first, tokens));
    TRY(copy_floats(backend, o->difference, passage->output, tokens, width));
    TRY(REARRANGE(backend, o->difference, input, tokens, width, .subtract = true));
    TRY(PROFILE(backend, input, tokens, width, .row_squares = before));
    TRY(PROFILE(backend, passage->output, tokens, width, .row_squares = after));
    TRY(PROFILE(backend, o->difference, tokens, width, .row_squares = between));
    double sum = 0;
    for (size_t i = 0; i < tokens; i++) {
        if (!counts(o, passage->first + i))
            continue;
        double a = sqrt((double)before[i]), b = sqrt((double)after[i]);
        sum += a * b > 0 ? (between[i] - (a - b) * (a - b)) / (2 * a * b) : 1;
        counted++;
    }
    o->findings->distance += counted ? (float)(sum / (double)counted) : 0;
    return PARE_OK;
}

static pare_status see_passage(void *user, const struct passage *passage) {
    struct observation *o = user;
    for (size_t i = 0; i < o->block->junction_count; i++) {
        TRY(add_magnitudes(o, passage, i));
        if (refits(o))
            TRY(regression_add(&o->inputs[i], passage->inputs[i], NULL,
                               o->weights[i] + passage->first, passage->tokens));
    }
    return o->layer_input ? add_distance(o, passage) : PARE_OK;
}

static pare_status find_shares(const struct observation *o) {
    const struct rows *rows = o->study->rows;
    size_t width = o->block->width;
    for (size_t row = 0; row < rows->count; row++) {
        size_t tokens = row_length(rows, row);
        float *stream;
        TRY(stream_rows(&stream, &o->course->source, row_start(rows, row), tokens));
        TRY(PROFILE(o->room.backend, stream, tokens, width, .row_squares = o->squares));
        for (size_t i = 0; i < tokens; i++)
            o->squares[i] = 1 / (o->squares[i] + 1e-20F) / (float)rows->tokens.count;
        TRY(PROFILE(o->room.backend, stream, tokens, width, NULL, o->squares,
                    .column_squares = o->findings->shares));
    }
    return PARE_OK;
}

/* A channel of the stream costs what the others cannot make up for. */
static pare_status add_stream_losses(struct observation *o, const float *gram, const float *costs) {
    size_t width = o->block->width;
    float *inverse, *diagonal;
    TRY(invert_gram(&inverse, &o->room, gram, width));
    if (!inverse)
        return PARE_OK;
    TRY(ON_HOST(&o->room, diagonal, width));
    TRY(read_diagonal(o->room.backend, diagonal, inverse, width));
    for (size_t i = 0; i < width; i++)
        o->findings->stream_losses[i] += costs[i] / diagonal[i];
    return PARE_OK;
}

/* Where the block shows or matters nothing, Minitron's order stands. */
static pare_status rank_axes(struct observation *o) {
    const struct linear *writer = block_writer(o->block);
    struct room *room = &o->room;
    size_t width = o->block->width, channels = writer->stored.weights.columns;
    size_t last = o->block->junction_count - 1;
    struct metric costs;
    float *inverse, *factor, *weights, *whitened, *stakes;
    TRY(fisher_outputs(&o->study->fisher, writer, room, &costs));
    TRY(factor_square(&factor, room, costs.square, width, COST_DAMPING));
    TRY(invert_gram(&inverse, room, o->inputs[last].gram, channels));
    TRY(channel_stakes(&stakes, &o->study->fisher, writer, o->inputs[last].gram, room));
    TRY(ON_DEVICE(room, weights, width * channels));
    TRY(ON_DEVICE(room, whitened, width * channels));
    TRY(upload_layer(room->backend, weights, &writer->stored));
    if (factor)
        TRY(CONTRACT(room->backend, whitened, plain(factor), plain(weights), width, channels, width,
                     1, .exact = true));
    for (size_t i = 0; i < o->block->axis_count; i++) {
        struct ranking *ranking = &o->findings->axes[1][i];
        TRY(factor && inverse
                ? rank_by_elimination(ranking, room->backend,
                                      &(struct curvature){whitened, inverse, width, stakes})
                : rank_by_scores(ranking, o->findings->scores[last], &room->host));
    }
    return PARE_OK;
}

static pare_status conclude(struct observation *o) {
    for (size_t i = 0; i < o->block->junction_count; i++) {
        const struct junction *junction = &o->block->junctions[i];
        for (size_t j = 0; j < junction_width(junction); j++)
            o->findings->scores[i][j] = (float)sqrt(o->squared_means[i][j]);
        if (!refits(o) || !junction->gains)
            continue;
        float *costs;
        TRY(fisher_input_costs(&o->study->fisher, junction->readers, &o->room, &costs));
        TRY(add_stream_losses(o, o->inputs[i].gram, costs));
    }
    return refits(o) ? rank_axes(o) : PARE_OK;
}

static pare_status open_common(struct observation *o) {
    TRY(ON_HOST(&o->room, o->squares, 3 * o->course->longest));
    TRY(ON_DEVICE(&o->room, o->difference, o->course->longest * o->block->width));
    return refits(o) ? find_shares(o) : PARE_OK;
}

pare_status observe_block(struct observation *o) {
    size_t widest = 0, longest = o->course->longest;
    for (size_t i = 0; i < o->block->junction_count; i++) {
        const struct junction *junction = &o->block->junctions[i];
        widest = size_max(widest, junction_width(junction));
        TRY(ON_HOST(&o->room, o->squared_means[i], junction_width(junction)));
        if (!refits(o))
            continue;
        TRY(regression_open(&o->inputs[i], &o->room, junction_width(junction), 0, longest));
        TRY(fisher_token_weights(&o->study->fisher, junction->readers, &o->room, &o->weights[i]));
    }
    TRY(ON_HOST(&o->room, o->row, longest * widest));
    TRY(ON_HOST(&o->room, o->sums, widest));
    TRY(open_common(o));
    TRY(course_watch(o->course, &o->course->source, o->block, see_passage, o));
    o->course->passed++;
    return conclude(o);
}

/* An error of 1 after the norm is one of the stream's RMS before it. */
pare_status head_weights(struct backend *backend, float *weights, const float *last_weights,
                         const float *stream, size_t tokens, size_t width) {
    TRY(PROFILE(backend, stream, tokens, width, .row_squares = weights));
    for (size_t i = 0; i < tokens; i++)
        weights[i] *= last_weights[i] / (float)width;
    return PARE_OK;
}

pare_status head_costs(float **costs, const struct study *study, struct room *room) {
    const struct model *model = study->model;
    struct metric last;
    TRY(fisher_outputs(&study->fisher, block_writer(model->blocks[model->block_count - 1]), room,
                       &last));
    TRY(ON_HOST(room, *costs, model->width));
    weights_decode(*costs, &model->head->vectors->stored);
    for (size_t i = 0; i < model->width; i++)
        (*costs)[i] = last.diagonal[i] / ((*costs)[i] * (*costs)[i] + 1e-12F);
    return PARE_OK;
}

pare_status observe_head(struct observation *o) {
    const struct model *model = o->study->model;
    const struct rows *rows = o->study->rows;
    const struct linear *last = block_writer(model->blocks[model->block_count - 1]);
    const struct vector *norm = o->block->vectors;
    struct backend *backend = o->room.backend;
    size_t width = model->width;
    TRY(open_common(o));
    TRY(regression_open(o->inputs, &o->room, width, 0, o->course->longest));
    TRY(fisher_token_weights(&o->study->fisher, last, &o->room, o->weights));
    for (size_t row = 0; row < rows->count; row++) {
        size_t first = row_start(rows, row), tokens = row_length(rows, row);
        float *stream;
        TRY(stream_rows(&stream, &o->course->source, first, tokens));
        TRY(head_weights(backend, o->squares, *o->weights + first, stream, tokens, width));
        TRY(RUN(backend, rms_norm, o->difference, stream, tokens, block_norm(o->block, norm)));
        TRY(regression_add(o->inputs, o->difference, NULL, o->squares, tokens));
    }
    float *costs;
    TRY(head_costs(&costs, o->study, &o->room));
    return add_stream_losses(o, o->inputs->gram, costs);
}
