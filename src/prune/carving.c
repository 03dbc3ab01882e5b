#include "prune/carving.h"

#include <math.h>

#include "model/parcel.h"
#include "prune/grams.h"
#include "prune/regression.h"

struct selection stream_selection(const struct study *study, const struct shape *shape) {
    const uint32_t *order = study->survey->stream[shape->is_solved].order;
    return (struct selection){shape_moves_stream(shape) ? order : NULL, shape->width};
}

/* NULL where the axis stays as it is. */
static const uint32_t *order_of(const struct study *study, const struct shape *shape, size_t index,
                                size_t axis) {
    const struct ranking *ranking = &study->survey->blocks[index].axes[shape->is_solved][axis];
    const struct cut *cut = &shape->cuts[index];
    return cut->sizes[axis] < ranking->size || cut->sorts[axis] ? ranking->order : NULL;
}

/* Each axis in turn replaces a unit with those of its own that remain. */
pare_status inner_selection(struct selection *inner, const struct study *study,
                            const struct shape *shape, size_t index, struct arena *arena) {
    const struct block *block = study->model->blocks[index];
    const size_t *sizes = shape->cuts[index].sizes;
    size_t nested = nested_axes(block), apart = nested < block->axis_count ? sizes[nested] : 0;
    uint32_t *places = NULL;
    *inner = (struct selection){.count = block->axes->runs};
    for (size_t axis = 0; axis <= nested; axis++) {
        bool is_span = axis == nested;
        size_t size = is_span ? axis_span(block, axis - 1) : block->axes[axis].size;
        size_t kept = is_span ? size : sizes[axis];
        const uint32_t *order = is_span ? NULL : order_of(study, shape, index, axis);
        TRY(ARENA_ALLOC(arena, places, inner->count * kept + apart));
        for (size_t i = 0; i < inner->count * kept; i++) {
            size_t first = (inner->places ? inner->places[i / kept] : i / kept) * size;
            places[i] = (uint32_t)(first + (order ? order[first + i % kept] : i % kept));
        }
        *inner = (struct selection){places, inner->count * kept};
    }
    for (size_t i = 0; i < apart; i++) {
        const uint32_t *order = order_of(study, shape, index, nested);
        places[inner->count++] = (uint32_t)(axis_start(block, nested) + (order ? order[i] : i));
    }
    return PARE_OK;
}

/* The rows that remain, whole. */
static pare_status source_rows(float **values, struct room *room, const struct weights *source,
                               const char *module, struct selection rows, size_t columns) {
    float *whole;
    TRY(ON_DEVICE(room, whole, source->rows * source->columns));
    TRY(upload_decoded(room->backend, whole, source, module, "weight"));
    TRY(ON_DEVICE(room, *values, rows.count * columns));
    return REARRANGE(room->backend, *values, whole, rows.count, columns, .row_order = rows.places);
}

/* A linear that reads the stream, or a router. */
struct reader {
    float *values;
    const struct weights *source;
    const char *module;
    struct selection rows;
};

/* Without a map, the stream's channels are only selected. */
static pare_status cut_reader(struct room *room, struct reader reader, struct selection stream,
                              size_t full, const float *map, bool adds) {
    float *rows;
    TRY(source_rows(&rows, room, reader.source, reader.module, reader.rows, full));
    return map ? CONTRACT(room->backend, reader.values, plain(rows), plain(map), reader.rows.count,
                          stream.count, full, 1, .accumulate = adds, .exact = true)
               : narrow_columns(room->backend, reader.values, rows, reader.rows.count, full, NULL,
                                stream);
}

static pare_status cut_readers(const struct carving *carving, const struct block *source,
                               const float *map, bool adds) {
    const struct narrowing *n = &carving->narrowing;
    struct room room = {.backend = carving->room.backend};
    for (size_t i = 0; i < n->block->linear_count; i++) {
        const struct stored_linear *old = &source->linears[n->origins[i]].stored;
        struct reader reader = {carving->values[i], &old->weights, old->module, n->rows[i]};
        if (block_reads_stream(n->block, i))
            TRY(room_leave(&room, cut_reader(&room, reader, n->stream, source->width, map, adds)));
    }
    for (size_t i = 0; i < source->vector_count; i++) {
        const struct vector *old = &source->vectors[i];
        struct reader reader = {n->block->vectors[i].device, &old->stored, old->module,
                                n->entries[i]};
        if (old->reads_stream)
            TRY(room_leave(&room, cut_reader(&room, reader, n->stream, source->width, map, adds)));
    }
    return PARE_OK;
}

static pare_status show_values(const struct carving *carving) {
    for (size_t i = 0; i < carving->block->linear_count; i++)
        TRY(linear_show_values(&carving->block->linears[i], carving->room.backend,
                               carving->values[i]));
    return PARE_OK;
}

pare_status carving_add_readers(struct carving *carving, const struct block *source,
                                const float *map) {
    TRY(cut_readers(carving, source, map, true));
    return show_values(carving);
}

static bool solves_stream(const struct shape *shape) {
    return shape->is_solved && shape->width < shape->model->width;
}

/* A norm divides by the RMS of the channels that remain. The gains undo what that changes. */
static float norm_correction(const struct study *study, const struct shape *shape, size_t index) {
    if (!solves_stream(shape))
        return 1;
    const float *shares = study->survey->blocks[index].shares;
    struct selection stream = stream_selection(study, shape);
    double kept = 0, all = mean_of(shares, shape->model->width);
    for (size_t i = 0; i < stream.count; i++)
        kept += shares[stream.places[i]] / (double)stream.count;
    return kept > 0 ? (float)sqrt(kept / all) : 1;
}

static pare_status cut_vector(struct room *room, float *device, const struct vector *source,
                              struct selection entries, float gain) {
    float *whole;
    if (!source->module)
        return PARE_OK;
    TRY(ON_DEVICE(room, whole, source->stored.columns));
    TRY(upload_decoded(room->backend, whole, &source->stored, source->module, source->part));
    TRY(REARRANGE(room->backend, device, whole, 1, entries.count, .column_order = entries.places));
    return scale_all_gains(room, device, entries.count, source->offset, gain);
}

struct carver {
    struct carving *carving;
    const struct study *study;
    const struct shape *shape;
    size_t index;
    const struct block *source;
    struct room scrap;
};

/* As norm_correction, for each group. The Gram matrix is of what the norm gives. */
static pare_status correct_inner_norm(struct carver *c, const float *gram) {
    const struct narrowing *n = &c->carving->narrowing;
    size_t size = block_inner(c->source), old_span = axis_span(c->source, 0),
           span = axis_span(n->block, 0);
    float *shares, *gains, *factors;
    TRY(ON_HOST(&c->scrap, shares, size));
    TRY(ON_HOST(&c->scrap, gains, size));
    TRY(ON_HOST(&c->scrap, factors, n->inner.count));
    TRY(read_diagonal(c->scrap.backend, shares, gram, size));
    weights_decode(gains, &c->source->inner_norm->stored);
    for (size_t i = 0; i < size; i++)
        shares[i] /= gains[i] * gains[i] + 1e-12F;
    for (size_t first = 0; first < n->inner.count; first += span) {
        const uint32_t *places = n->inner.places + first;
        double kept = 0, all = mean_of(shares + *places / old_span * old_span, old_span);
        for (size_t i = 0; i < span; i++)
            kept += shares[places[i]] / (double)span;
        for (size_t i = 0; i < span; i++)
            factors[first + i] = kept > 0 ? (float)sqrt(kept / all) : 1;
    }
    return scale_gains(&c->scrap, n->block->inner_norm->device, n->inner.count, 0, factors);
}

static pare_status cut_writer(struct carver *c, size_t index) {
    const struct narrowing *n = &c->carving->narrowing;
    const struct stored_linear *source = &c->source->linears[n->origins[index]].stored;
    size_t size = source->weights.columns, part = n->origins[index] / block_part_linears(c->source);
    float *gram = NULL, *rows;
    if (c->shape->is_solved && n->columns[index].count < size)
        TRY(gram_load(&gram, c->study, &c->scrap, c->index, INNER_GRAM + part));
    if (gram && c->source->inner_norm)
        TRY(correct_inner_norm(c, gram));
    TRY(source_rows(&rows, &c->scrap, &source->weights, source->module, n->stream, size));
    return narrow_columns(c->scrap.backend, c->carving->values[index], rows, n->stream.count, size,
                          gram, n->columns[index]);
}

static pare_status cut_vectors(struct carver *c) {
    const struct narrowing *n = &c->carving->narrowing;
    for (size_t i = 0; i < c->source->vector_count; i++)
        if (!c->source->vectors[i].reads_stream)
            TRY(cut_vector(&c->scrap, n->block->vectors[i].device, &c->source->vectors[i],
                           n->entries[i], i ? 1 : norm_correction(c->study, c->shape, c->index)));
    for (size_t i = 0; i < n->block->linear_count; i++)
        TRY(cut_vector(&c->scrap, n->block->linears[i].bias.device,
                       &c->source->linears[n->origins[i]].bias, n->rows[i], 1));
    return PARE_OK;
}

static pare_status find_map(struct carver *c) {
    struct selection stream = c->carving->narrowing.stream;
    float *gram = NULL;
    if (solves_stream(c->shape))
        TRY(gram_load(&gram, c->study, &c->scrap, c->index, STREAM_GRAM));
    return stream.places && c->shape->is_solved
               ? input_map(&c->carving->map, &c->carving->room, c->source->width, gram, stream)
               : PARE_OK;
}

static pare_status cut_block(struct carver *c) {
    const struct block *block = c->carving->block;
    TRY(room_leave(&c->scrap, cut_vectors(c)));
    TRY(room_leave(&c->scrap, find_map(c)));
    TRY(cut_readers(c->carving, c->source, c->carving->map, false));
    for (size_t i = 0; i < block->linear_count; i++)
        if (!block_reads_stream(block, i))
            TRY(room_leave(&c->scrap, cut_writer(c, i)));
    return PARE_OK;
}

static pare_status vector_contents(struct parcel *parcel, const struct vector *vector) {
    return parcel_device(parcel, vector->device, vector->stored.columns,
                         vector->stored.rounding.format);
}

static pare_status carving_contents(struct parcel *parcel, void *user) {
    const struct carving *carving = user;
    const struct block *block = carving->block;
    for (size_t i = 0; i < block->linear_count; i++) {
        const struct linear *linear = &block->linears[i];
        TRY(parcel_device(parcel, carving->values[i], linear_weight_count(linear),
                          linear->stored.weights.rounding.format));
        TRY(vector_contents(parcel, &linear->bias));
    }
    for (size_t i = 0; i < block->vector_count; i++)
        TRY(vector_contents(parcel, &block->vectors[i]));
    return PARE_OK;
}

pare_status carving_save(struct carving *carving, const char *path) {
    return parcel_write(path, carving->room.backend, carving_contents, carving);
}

static pare_status allocate_vector(struct vector *vector, struct backend *backend) {
    return vector->module ? DEVICE_ALLOC(backend, vector->device, vector->stored.columns) : PARE_OK;
}

static pare_status allocate(struct carver *c) {
    struct carving *carving = c->carving;
    struct room *room = &carving->room;
    carving->narrowing = (struct narrowing){&room->host, c->shape->cuts[c->index].sizes,
                                            .stream = stream_selection(c->study, c->shape)};
    TRY(inner_selection(&carving->narrowing.inner, c->study, c->shape, c->index, &room->host));
    TRY(block_narrow(&carving->narrowing, c->source));
    struct block *block = carving->block = carving->narrowing.block;
    TRY(ON_HOST(room, carving->values, block->linear_count));
    for (size_t i = 0; i < block->linear_count; i++) {
        TRY(ON_DEVICE(room, carving->values[i], linear_weight_count(&block->linears[i])));
        TRY(allocate_vector(&block->linears[i].bias, room->backend));
    }
    for (size_t i = 0; i < block->vector_count; i++)
        TRY(allocate_vector(&block->vectors[i], room->backend));
    return PARE_OK;
}

pare_status carving_open_values(struct carving *carving, const struct study *study,
                                const struct shape *shape, size_t index) {
    struct backend *backend = study->model->backend;
    const char *parcel = shape->cuts[index].parcel;
    *carving = (struct carving){.room = {.backend = backend}};
    struct carver c = {
        carving, study, shape, index, study->model->blocks[index], {.backend = backend}};
    TRY(allocate(&c));
    TRY(parcel ? parcel_read(parcel, backend, carving_contents, carving) : cut_block(&c));
    return show_values(carving);
}

pare_status carving_open(struct carving *carving, const struct study *study,
                         const struct shape *shape, size_t index) {
    if (shape_moves_stream(shape) || shape_cuts_block(shape, index) || shape->cuts[index].parcel)
        return carving_open_values(carving, study, shape, index);
    *carving =
        (struct carving){{.backend = study->model->backend}, .block = study->model->blocks[index]};
    return block_load(carving->block, study->model->backend);
}

pare_status carving_close(struct carving *carving, pare_status status) {
    if (carving->block)
        block_unload(carving->block, carving->room.backend);
    carving->block = NULL;
    return room_leave(&carving->room, status);
}

/* A tied head's map stays as it was solved, since the blocks were fitted to it. */
static pare_status ends_contents(struct parcel *parcel, void *user) {
    const struct ends *ends = user;
    if (ends->head_map != ends->embedding_map)
        TRY(parcel_device(parcel, ends->head_map, ends->source_width * ends->width, FORMAT_F32));
    return parcel_device(parcel, ends->gains, ends->width, FORMAT_F32);
}

pare_status ends_save(struct ends *ends, const char *path) {
    return parcel_write(path, ends->room.backend, ends_contents, ends);
}

pare_status ends_open(struct ends *ends, const struct study *study, const struct shape *shape) {
    const struct model *model = study->model;
    struct room *room = &ends->room;
    struct selection stream = stream_selection(study, shape);
    float *gram = NULL;
    *ends = (struct ends){{.backend = model->backend}, model->width, .width = shape->width};
    if (solves_stream(shape))
        TRY(gram_load(&gram, study, room, model->block_count, STREAM_GRAM));
    if (stream.places || (shape->ends && !model->tied))
        TRY(input_map(&ends->head_map, room, model->width, gram, stream));
    if (model->tied)
        ends->embedding_map = ends->head_map;
    else if (stream.places)
        TRY(input_map(&ends->embedding_map, room, model->width, NULL, stream));
    TRY(ON_DEVICE(room, ends->gains, shape->width));
    if (shape->ends)
        return parcel_read(shape->ends, model->backend, ends_contents, ends);
    return cut_vector(room, ends->gains, model->head->vectors, stream,
                      norm_correction(study, shape, model->block_count));
}
