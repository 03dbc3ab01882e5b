#include "prune/carving.h"

#include <math.h>

#include "model/parcel.h"
#include "prune/regression.h"

struct selection stream_selection(const struct study *study, const struct shape *shape) {
    const uint32_t *order = study->survey->stream[shape->is_solved].order;
    return (struct selection){shape_moves_stream(shape) ? order : NULL, shape->width};
}

/* Each axis in turn replaces a unit with those of its own that remain. */
pare_status inner_selection(struct selection *inner, const struct study *study,
                            const struct shape *shape, size_t index, struct arena *arena) {
    const struct block *block = study->model->blocks[index];
    const struct cut *cut = &shape->cuts[index];
    *inner = (struct selection){&(uint32_t){0}, 1};
    for (size_t axis = 0; axis <= block->axis_count; axis++) {
        bool is_span = axis == block->axis_count;
        size_t size = is_span ? axis_span(block, axis - 1) : block->axes[axis].size;
        size_t kept = is_span ? size : cut->sizes[axis];
        const uint32_t *order =
            !is_span && (kept < size || cut->sorts[axis])
                ? study->survey->blocks[index].axes[shape->is_solved][axis].order
                : NULL;
        uint32_t *places;
        TRY(ARENA_ALLOC(arena, places, inner->count * kept));
        for (size_t i = 0; i < inner->count * kept; i++) {
            size_t first = inner->places[i / kept] * size;
            places[i] = (uint32_t)(first + (order ? order[first + i % kept] : i % kept));
        }
        *inner = (struct selection){places, inner->count * kept};
    }
    return PARE_OK;
}

pare_status source_rows(float **values, struct room *room, const struct linear *source,
                        struct selection rows) {
    size_t columns = source->stored.weights.columns;
    float *whole;
    TRY(ON_DEVICE(room, whole, linear_weight_count(source)));
    TRY(upload_layer(room->backend, whole, &source->stored));
    TRY(ON_DEVICE(room, *values, rows.count * columns));
    return REARRANGE(room->backend, *values, whole, rows.count, columns, .row_order = rows.places);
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
    return REARRANGE(room->backend, device, whole, 1, entries.count, .column_order = entries.places,
                     .row_gains = &gain);
}

struct carver {
    struct carving *carving;
    const struct study *study;
    const struct shape *shape;
    size_t index;
    const struct block *source;
    struct room scrap;
};

static pare_status cut_group(struct carver *c, size_t junction) {
    const struct junction *group = &c->source->junctions[junction];
    const struct narrowing *n = &c->carving->narrowing;
    struct backend *backend = c->scrap.backend;
    size_t first = (size_t)(group->readers - c->source->linears), size = junction_width(group);
    struct selection columns = n->columns[first];
    float *gram = NULL, **map = &c->carving->maps[junction];
    if (c->shape->is_solved && columns.count < size)
        TRY(survey_gram(&gram, c->study, &c->scrap, c->index, junction));
    if (group->gains && columns.places && c->shape->is_solved)
        TRY(input_map(map, &c->carving->room, size, gram, columns));
    for (size_t i = first; i < first + group->reader_count; i++) {
        float *rows, *values = c->carving->values[i];
        size_t count = n->rows[i].count;
        TRY(source_rows(&rows, &c->scrap, &c->source->linears[i], n->rows[i]));
        TRY(*map ? CONTRACT(backend, values, plain(rows), plain(*map), count, columns.count, size,
                            1, .exact = true)
                 : narrow_columns(backend, values, rows, count, size, gram, columns));
        TRY(cut_vector(&c->scrap, n->block->linears[i].bias.device, &c->source->linears[i].bias,
                       n->rows[i], 1));
    }
    return PARE_OK;
}

static pare_status cut_vectors(struct carver *c) {
    const struct narrowing *n = &c->carving->narrowing;
    for (size_t i = 0; i < c->source->vector_count; i++) {
        float gain = 1;
        for (size_t j = 0; j < c->source->junction_count; j++)
            if (c->source->junctions[j].gains == &c->source->vectors[i])
                gain = norm_correction(c->study, c->shape, c->index);
        TRY(cut_vector(&c->scrap, n->block->vectors[i].device, &c->source->vectors[i],
                       n->entries[i], gain));
    }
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
    TRY(parcel ? parcel_read(parcel, backend, carving_contents, carving)
               : room_leave(&c.scrap, cut_vectors(&c)));
    for (size_t i = 0; !parcel && i < c.source->junction_count; i++)
        TRY(room_leave(&c.scrap, cut_group(&c, i)));
    for (size_t i = 0; i < carving->block->linear_count; i++)
        TRY(linear_show_values(&carving->block->linears[i], backend, carving->values[i]));
    return PARE_OK;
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
        TRY(survey_gram(&gram, study, room, model->block_count, 0));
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
