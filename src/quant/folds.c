#include "quant/folds.h"

#include <math.h>
#include <string.h>

#include "numeric/dense.h"

size_t source_channels(const struct fold_site *site) {
    return site->input->columns / size_max(site->junction->repeats, 1);
}

size_t source_channel(const struct fold_site *site, size_t column) {
    const struct junction *junction = site->junction;
    if (!junction->source)
        return column;
    return column / junction->span / junction->repeats * junction->span + column % junction->span;
}

static struct layer_values *work_of(const struct fold_site *site, const struct linear *linear) {
    return &piece_of(site->bench, linear)->work;
}

/* NULL without the Fisher information. */
static float *input_costs_of(const struct fold_site *site) {
    return piece_of(site->bench, site->junction->readers)->input_costs;
}

static pare_status scale_gains(const struct fold_site *site, struct room *room, float *scales) {
    const struct vector *vector = site->junction->gains;
    size_t count = vector->stored.columns;
    float *gains;
    TRY(ON_HOST(room, gains, count));
    TRY(RUN(room->backend, download, gains, vector->device, count * sizeof *gains));
    for (size_t i = 0; i < count; i++) {
        float whole = gains[i] + vector->offset;
        float stored =
            dense_round(vector->stored.rounding.format, whole / scales[i] - vector->offset);
        float gain = stored + vector->offset;
        bool holds = isnormal(gain) && isnormal(whole / gain);
        scales[i] = holds ? whole / gain : 1;
        gains[i] = holds ? stored : gains[i];
    }
    return RUN(room->backend, upload, vector->device, gains, count * sizeof *gains);
}

static pare_status scale_source(const struct fold_site *site, struct room *room,
                                const float *scales) {
    const struct linear *source = site->junction->source;
    struct layer_values *work = work_of(site, source);
    float *inverses, *square = work->outputs.square;
    TRY(ON_HOST(room, inverses, work->rows));
    for (size_t i = 0; i < work->rows; i++) {
        inverses[i] = 1 / scales[i];
        if (work->outputs.diagonal)
            work->outputs.diagonal[i] *= scales[i] * scales[i];
    }
    if (source->bias.module)
        TRY(REARRANGE(room->backend, source->bias.device, source->bias.device, 1, work->rows,
                      .column_gains = inverses));
    if (square)
        TRY(REARRANGE(room->backend, square, square, work->rows, work->rows, .row_gains = scales,
                      .column_gains = scales));
    return REARRANGE(room->backend, work->values, work->values, work->rows,
                     source->stored.weights.columns, .row_gains = inverses);
}

static pare_status scale(const struct fold_site *site, struct room *room, float *scales) {
    struct input_statistics *input = site->input;
    float *gains, *inverses, *costs = input_costs_of(site);
    TRY(site->junction->gains ? scale_gains(site, room, scales) : scale_source(site, room, scales));
    TRY(ON_HOST(room, gains, input->columns));
    TRY(ON_HOST(room, inverses, input->columns));
    for (size_t i = 0; i < input->columns; i++) {
        gains[i] = scales[source_channel(site, i)];
        inverses[i] = 1 / gains[i];
        input->channel_amax[i] *= inverses[i];
        input->gram.diagonal[i] *= inverses[i] * inverses[i];
        if (costs)
            costs[i] *= gains[i] * gains[i];
    }
    for (size_t i = 0; i < site->junction->reader_count; i++) {
        const struct layer_values *work = work_of(site, &site->junction->readers[i]);
        TRY(REARRANGE(room->backend, work->values, work->values, work->rows, input->columns,
                      .column_gains = gains));
    }
    return REARRANGE(room->backend, input->sample, input->sample, input->sample_rows,
                     input->columns, .column_gains = inverses);
}

pare_status fold_scales(const struct fold_site *site, float *scales) {
    struct room room = {.backend = site->bench->room.backend};
    return room_leave(&room, scale(site, &room, scales));
}

/* Applies a rearrangement that has orders to `values` themselves. */
static pare_status reorder(struct backend *backend, float *values, struct rearrangement job) {
    TRY(DEVICE_ALLOC(backend, job.to, job.rows * job.columns));
    job.from = values;
    pare_status status = RUN(backend, rearrange, &job);
    if (status == PARE_OK)
        status = REARRANGE(backend, values, job.to, job.rows, job.columns, .subtract = false);
    RUN(backend, release, job.to);
    return status;
}

static pare_status reorder_host(struct room *room, float *values, const uint32_t *order,
                                size_t count) {
    float *copy;
    TRY(ON_HOST(room, copy, count));
    memcpy(copy, values, count * sizeof *copy);
    for (size_t i = 0; i < count; i++)
        values[i] = copy[order[i]];
    return PARE_OK;
}

static pare_status reorder_outputs(const struct fold_site *site, struct room *room,
                                   const struct linear *linear, const uint32_t *order) {
    struct layer_values *work = work_of(site, linear);
    size_t rows = work->rows;
    if (linear->bias.module)
        TRY(reorder(room->backend, linear->bias.device,
                    (struct rearrangement){.rows = rows, .columns = 1, .row_order = order}));
    if (work->outputs.square)
        TRY(reorder(room->backend, work->outputs.square,
                    (struct rearrangement){.rows = rows,
                                           .columns = rows,
                                           .row_order = order,
                                           .column_order = order,
                                           .symmetric = true}));
    if (work->outputs.diagonal)
        TRY(reorder_host(room, work->outputs.diagonal, order, rows));
    return reorder(room->backend, work->values,
                   (struct rearrangement){.rows = rows,
                                          .columns = linear->stored.weights.columns,
                                          .row_order = order});
}

static pare_status permute(const struct fold_site *site, struct room *room, const uint32_t *order) {
    const struct junction *junction = site->junction;
    struct input_statistics *input = site->input;
    size_t span = junction->span;
    uint32_t *columns;
    TRY(ON_HOST(room, columns, input->columns));
    for (size_t i = 0; i < input->columns; i++)
        columns[i] = (uint32_t)(i / span * span + order[source_channel(site, i)] % span);
    struct rearrangement job = {
        .rows = input->sample_rows, .columns = input->columns, .column_order = columns};
    TRY(reorder(room->backend, input->sample, job));
    TRY(reorder_host(room, input->channel_amax, columns, input->columns));
    TRY(reorder_host(room, input->gram.diagonal, columns, input->columns));
    if (input_costs_of(site))
        TRY(reorder_host(room, input_costs_of(site), columns, input->columns));
    for (size_t i = 0; i < junction->reader_count; i++) {
        job.rows = work_of(site, &junction->readers[i])->rows;
        TRY(reorder(room->backend, work_of(site, &junction->readers[i])->values, job));
    }
    if (junction->gate)
        TRY(reorder_outputs(site, room, junction->gate, order));
    return reorder_outputs(site, room, junction->source, order);
}

pare_status fold_order(const struct fold_site *site, const uint32_t *order) {
    struct room room = {.backend = site->bench->room.backend};
    return room_leave(&room, permute(site, &room, order));
}

/* Sylvester's matrix, scaled to be its own inverse. */
struct hadamard {
    struct backend *backend;
    size_t size;
    float *matrix, *scratch;
};

static pare_status open_hadamard(struct hadamard *hadamard, struct room *room, size_t size,
                                 size_t scratch) {
    float *host;
    *hadamard = (struct hadamard){.backend = room->backend, .size = size};
    TRY(ON_HOST(room, host, size * size));
    for (size_t i = 0; i < size * size; i++)
        host[i] = (__builtin_parityl(i / size & i % size) ? -1.0F : 1.0F) / sqrtf((float)size);
    TRY(ON_DEVICE(room, hadamard->matrix, size * size));
    TRY(ON_DEVICE(room, hadamard->scratch, scratch));
    return RUN(room->backend, upload, hadamard->matrix, host, size * size * sizeof *host);
}

/* Mixes each run of `size` consecutive values. */
static pare_status mix_columns(const struct hadamard *h, float *values, size_t count) {
    TRY(CONTRACT(h->backend, h->scratch, plain(values), plain(h->matrix), count / h->size, h->size,
                 h->size, 1, .exact = true));
    return REARRANGE(h->backend, values, h->scratch, count / h->size, h->size, .subtract = false);
}

static pare_status mix_rows(const struct hadamard *h, float *values, size_t rows, size_t columns) {
    for (float *run = values; run < values + rows * columns; run += h->size * columns) {
        TRY(CONTRACT(h->backend, h->scratch, plain(h->matrix), plain(run), h->size, columns,
                     h->size, 1, .exact = true));
        TRY(REARRANGE(h->backend, run, h->scratch, h->size, columns, .subtract = false));
    }
    return PARE_OK;
}

static pare_status mix_metric(const struct hadamard *h, struct metric metric, size_t size) {
    if (metric.square) {
        TRY(reorder(h->backend, metric.square,
                    (struct rearrangement){.rows = size, .columns = size, .symmetric = true}));
        TRY(mix_columns(h, metric.square, size * size));
        TRY(mix_rows(h, metric.square, size, size));
        return read_diagonal(h->backend, metric.diagonal, metric.square, size);
    }
    float mean = 0;
    for (size_t i = 0; metric.diagonal && i < size; i++) {
        if (i % h->size == 0)
            mean = (float)mean_of(metric.diagonal + i, h->size);
        metric.diagonal[i] = mean;
    }
    return PARE_OK;
}

static pare_status rotate(const struct fold_site *site, struct room *room) {
    const struct junction *junction = site->junction;
    struct input_statistics *input = site->input;
    struct layer_values *source = work_of(site, junction->source);
    size_t columns = input->columns, inputs = junction->source->stored.weights.columns;
    size_t rows = size_max(size_max(input->sample_rows, source->rows), inputs);
    for (size_t i = 0; i < junction->reader_count; i++)
        rows = size_max(rows, work_of(site, &junction->readers[i])->rows);
    struct hadamard h;
    TRY(open_hadamard(&h, room, (size_t)1 << __builtin_ctzl(junction->span), rows * columns));
    for (size_t i = 0; i < junction->reader_count; i++) {
        const struct layer_values *work = work_of(site, &junction->readers[i]);
        TRY(mix_columns(&h, work->values, work->rows * columns));
    }
    TRY(mix_rows(&h, source->values, source->rows, inputs));
    if (junction->source->bias.module)
        TRY(mix_columns(&h, junction->source->bias.device, source->rows));
    TRY(mix_metric(&h, source->outputs, source->rows));
    TRY(mix_metric(&h, (struct metric){.diagonal = input_costs_of(site)}, columns));
    TRY(mix_columns(&h, input->sample, input->sample_rows * columns));
    memset(input->channel_amax, 0, columns * sizeof(float));
    memset(input->gram.diagonal, 0, columns * sizeof(float));
    return PROFILE(room->backend, input->sample, input->sample_rows, columns, NULL,
                   input->sample_weights, input->gram.diagonal, .column_amax = input->channel_amax);
}

pare_status fold_rotation(const struct fold_site *site) {
    struct room room = {.backend = site->bench->room.backend};
    return room_leave(&room, rotate(site, &room));
}
