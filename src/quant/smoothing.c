/* A channel that is made smaller in the input grows in the weights, and takes up more of their
 * grids; and the other way round. Rounding errors are nearly independent, so both sides' losses are
 * sums over channels, and a candidate is judged without a single product. */
#include "quant/smoothing.h"

#include <math.h>
#include <string.h>

/* No scale is further than this from the typical one. */
#define MOST_SCALE 1e3F

#define PIVOT_DAMPING 0.03F

/* Of plain rounding's loss in the weights, what a search of scales leaves. */
#define WEIGHT_SHARE 0.7

#define POWER_STEP 0.125F
#define MOST_MOVES 4

/* Of a source's channels, as logarithms. */
enum measure {
    INPUT_RMS,
    INPUT_AMAX,
    INPUT_NOVELTY, /* the RMS of what other channels cannot make up for */
    WEIGHT_RMS,
    WEIGHT_AMAX,
    MEASURES
};

/* A scale is the product of the measures to these powers. */
struct powers {
    float of[MEASURES];
};

struct smoother {
    const struct fold_site *site;
    struct room *room;
    size_t columns, channels;
    struct stored_linear aim; /* the readers' formats */
    float *logs[MEASURES];
    /* For each column: what a squared error costs in the input, and in the weights. */
    float *input_costs, *weight_costs;
    float *scales, *gains, *sums;
    float *scaled, *rounded;
};

static const struct piece *reader(const struct smoother *s, size_t index) {
    return piece_of(s->site->bench, &s->site->junction->readers[index]);
}

pare_status add_input_costs(const struct layer_values *reader, size_t columns, struct room *room,
                            float *costs) {
    struct backend *backend = room->backend;
    size_t rows = reader->rows;
    float *factor = NULL, *product, raised = 0;
    if (reader->outputs.square) {
        TRY(ON_DEVICE(room, factor, rows * rows));
        TRY(factor_with_damping(backend,
                                &(struct factoring){factor, reader->outputs.square,
                                                    reader->outputs.diagonal, NULL, rows, 0, 0.01F},
                                &raised));
    }
    if (raised == 0)
        return PROFILE(backend, reader->values, rows, columns, NULL, reader->outputs.diagonal,
                       .column_squares = costs);
    TRY(ON_DEVICE(room, product, rows * columns));
    TRY(CONTRACT(backend, product, plain(factor), plain(reader->values), rows, columns, rows, 1,
                 .accumulate = false));
    return PROFILE(backend, product, rows, columns, .column_squares = costs);
}

/* GPTQ leaves of a column's error only the part that later columns cannot make up for. */
static pare_status find_pivots(const struct smoother *s, struct room *room) {
    const struct input_statistics *input = s->site->input;
    size_t size = s->columns, rows = input->sample_rows;
    float *square, *factor, *gains, *diagonal, *pivots, raised;
    uint32_t *order;
    TRY(new_square(room, &square, size));
    TRY(ON_DEVICE(room, factor, size * size));
    TRY(ON_HOST(room, gains, rows));
    TRY(ON_HOST(room, diagonal, size));
    TRY(ON_HOST(room, pivots, size));
    TRY(ON_HOST(room, order, size));
    for (size_t i = 0; i < rows; i++)
        gains[i] = sqrtf(input->sample_weights[i]);
    TRY(REARRANGE(room->backend, s->scaled, input->sample, rows, size, .row_gains = gains));
    TRY(add_gram(room->backend, square, s->scaled, rows, size));
    TRY(read_diagonal(room->backend, diagonal, square, size));
    TRY(order_by_keys(order, diagonal, size, 0));
    TRY(factor_with_damping(
        room->backend, &(struct factoring){factor, square, diagonal, order, size, 0, PIVOT_DAMPING},
        &raised));
    if (raised > 0)
        TRY(read_diagonal(room->backend, pivots, factor, size));
    for (size_t i = 0; raised > 0 && i < size; i++)
        s->weight_costs[order[i]] *= fminf(pivots[i] * pivots[i] / diagonal[order[i]], 1);
    return PARE_OK;
}

/* From squares for each column. A channel that is dead or nearly so counts as a weak one. */
static pare_status take_logs(struct smoother *s, enum measure measure, const float *squares) {
    float *logs, typical;
    TRY(ON_HOST(s->room, logs, s->channels));
    for (size_t i = 0; i < s->columns; i++)
        logs[source_channel(s->site, i)] += squares[i];
    TRY(median_of(&typical, logs, s->channels));
    for (size_t i = 0; i < s->channels; i++)
        logs[i] = typical > 0 ? logf(logs[i] / typical + 0.01F) / 2 : 0;
    s->logs[measure] = logs;
    return PARE_OK;
}

static pare_status take_amax_logs(struct smoother *s, enum measure measure, const float *amax) {
    for (size_t i = 0; i < s->columns; i++)
        s->sums[i] = amax[i] * amax[i];
    return take_logs(s, measure, s->sums);
}

static pare_status measure_channels(struct smoother *s) {
    const struct input_statistics *input = s->site->input;
    const struct method *method = s->site->bench->plan->method;
    struct room own = {.backend = s->room->backend};
    float *weight_amax;
    TRY(ON_HOST(s->room, weight_amax, s->columns));
    TRY(ON_HOST(s->room, s->input_costs, s->columns));
    TRY(ON_HOST(s->room, s->weight_costs, s->columns));
    for (size_t i = 0; i < s->site->junction->reader_count; i++) {
        const struct layer_values *work = &reader(s, i)->work;
        TRY(room_leave(&own, add_input_costs(work, s->columns, &own, s->input_costs)));
        TRY(PROFILE(own.backend, work->values, work->rows, s->columns, .column_amax = weight_amax));
    }
    memcpy(s->weight_costs, input->gram.diagonal, s->columns * sizeof(float));
    if (method->feeds_back && method->smoothing == SMOOTHING_SEARCHED)
        TRY(room_leave(&own, find_pivots(s, &own)));
    TRY(take_logs(s, INPUT_RMS, input->gram.diagonal));
    TRY(take_logs(s, INPUT_NOVELTY, s->weight_costs));
    TRY(take_logs(s, WEIGHT_RMS, s->input_costs));
    TRY(take_amax_logs(s, INPUT_AMAX, input->channel_amax));
    return take_amax_logs(s, WEIGHT_AMAX, weight_amax);
}

static void set_scales(const struct smoother *s, struct powers powers) {
    for (size_t i = 0; i < s->channels; i++) {
        float log = 0;
        for (size_t j = 0; j < MEASURES; j++)
            log += powers.of[j] * s->logs[j][i];
        s->scales[i] = fminf(fmaxf(expf(log), 1 / MOST_SCALE), MOST_SCALE);
    }
}

/* Adds what plain rounding loses when the columns of `values` are multiplied by s->gains. */
static pare_status add_loss(const struct smoother *s, double *loss, const float *values,
                            size_t rows, struct rounding rounding, const float *row_weights,
                            const float *costs) {
    struct backend *backend = s->room->backend;
    float amax = 0;
    TRY(REARRANGE(backend, s->scaled, values, rows, s->columns, .column_gains = s->gains));
    if (format_has_scale(rounding.format))
        TRY(RUN(backend, raise_amax, &amax, s->scaled, rows * s->columns));
    TRY(RUN(backend, round_values, s->rounded, s->scaled, rows, s->columns,
            rounding_for_amax(rounding, amax)));
    TRY(REARRANGE(backend, s->rounded, s->scaled, rows, s->columns, .subtract = true));
    memset(s->sums, 0, s->columns * sizeof *s->sums);
    TRY(PROFILE(backend, s->rounded, rows, s->columns, NULL, row_weights,
                .column_squares = s->sums));
    for (size_t i = 0; i < s->columns; i++)
        *loss += (double)s->sums[i] * costs[i] / s->gains[i] / s->gains[i];
    return PARE_OK;
}

static pare_status judge(const struct smoother *s, struct powers powers, double *loss) {
    const struct input_statistics *input = s->site->input;
    struct rounding rounding = s->aim.input;
    *loss = 0;
    set_scales(s, powers);
    for (size_t i = 0; i < s->columns; i++)
        s->gains[i] = s->scales[source_channel(s->site, i)];
    for (size_t i = 0; i < s->site->junction->reader_count; i++) {
        const struct layer_values *work = &reader(s, i)->work;
        TRY(add_loss(s, loss, work->values, work->rows, s->aim.weights.rounding,
                     work->outputs.diagonal, s->weight_costs));
    }
    *loss *= WEIGHT_SHARE;
    if (format_is_dense(rounding.format))
        return PARE_OK;
    for (size_t i = 0; i < s->columns; i++)
        s->gains[i] = 1 / s->gains[i];
    return add_loss(s, loss, input->sample, input->sample_rows, rounding, input->sample_weights,
                    s->input_costs);
}

/* Starts where theory puts the least loss for Gaussian channels, and moves one power at a time. */
static pare_status search_powers(const struct smoother *s, struct powers *best) {
    static const enum measure moved[] = {INPUT_RMS, WEIGHT_RMS, INPUT_AMAX};
    bool rounds_inputs = !format_is_dense(s->aim.input.format);
    *best = (struct powers){{[INPUT_RMS] = rounds_inputs ? 0.35F : 0,
                             [INPUT_NOVELTY] = rounds_inputs ? 0.15F : 0.5F,
                             [WEIGHT_RMS] = -0.5F}};
    double least, loss;
    TRY(judge(s, *best, &least));
    for (size_t i = 0; i < COUNT_OF(moved); i++)
        for (int way = 1, moves = 0; moves < MOST_MOVES; moves++) {
            struct powers tried = *best;
            tried.of[moved[i]] += (float)way * POWER_STEP;
            TRY(judge(s, tried, &loss));
            if (loss < least) {
                least = loss;
                *best = tried;
            } else if (moves == 0) {
                way = -way;
            } else {
                break;
            }
        }
    return PARE_OK;
}

static pare_status open_smoother(struct smoother *s, const struct fold_site *site,
                                 struct room *room) {
    *s = (struct smoother){.site = site,
                           .room = room,
                           .columns = site->input->columns,
                           .channels = source_channels(site)};
    s->aim = plan_layer_as(site->bench->plan, reader(s, 0)->fate->scheme,
                           site->junction->readers->index);
    size_t rows = site->input->sample_rows;
    for (size_t i = 0; i < site->junction->reader_count; i++)
        rows = size_max(rows, reader(s, i)->work.rows);
    TRY(ON_HOST(room, s->scales, s->channels));
    TRY(ON_HOST(room, s->gains, s->columns));
    TRY(ON_HOST(room, s->sums, s->columns));
    TRY(ON_DEVICE(room, s->scaled, rows * s->columns));
    TRY(ON_DEVICE(room, s->rounded, rows * s->columns));
    return measure_channels(s);
}

static pare_status choose_scales(const struct fold_site *site, struct room *room) {
    struct smoother s;
    struct powers powers = {{[INPUT_AMAX] = 0.5F, [WEIGHT_AMAX] = -0.5F}};
    TRY(open_smoother(&s, site, room));
    if (site->bench->plan->method->smoothing == SMOOTHING_SEARCHED)
        TRY(search_powers(&s, &powers));
    set_scales(&s, powers);
    return fold_scales(site, s.scales);
}

/* Deals the channels of each run out to its groups, by what they cost, so that no group has two of
 * the dearest. */
static pare_status choose_order(const struct fold_site *site, struct room *room) {
    struct smoother s;
    uint32_t *ranks, *order;
    TRY(open_smoother(&s, site, room));
    size_t span = site->junction->span;
    size_t group = rounding_group(s.aim.weights.rounding, s.columns), groups = span / group;
    if (groups < 2 || span % group)
        return PARE_OK;
    TRY(ON_HOST(room, ranks, span));
    TRY(ON_HOST(room, order, s.channels));
    for (size_t i = 0; i < s.channels; i++)
        s.scales[i] = s.logs[INPUT_RMS][i] + s.logs[WEIGHT_RMS][i];
    for (size_t first = 0; first < s.channels; first += span) {
        TRY(order_by_keys(ranks, s.scales + first, span, 0));
        for (size_t i = 0; i < span; i++) {
            size_t round = i / groups, to = round % 2 ? groups - 1 - i % groups : i % groups;
            order[first + to * group + round] = (uint32_t)first + ranks[i];
        }
    }
    return fold_order(site, order);
}

pare_status smooth_junction(const struct fold_site *site) {
    const struct method *method = site->bench->plan->method;
    const struct junction *junction = site->junction;
    struct room room = {.backend = site->bench->room.backend};
    bool rotates = method->rotates && junction->source && !junction->gate;
    if (method->permutes && junction->source && !rotates)
        TRY(room_leave(&room, choose_order(site, &room)));
    if (method->smoothing)
        TRY(room_leave(&room, choose_scales(site, &room)));
    return rotates ? fold_rotation(site) : PARE_OK;
}
