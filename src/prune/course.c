#include "prune/course.h"

pare_status course_open(struct course *course, struct model *model, const struct rows *rows,
                        size_t row_count, size_t batch_rows, struct meter *meter,
                        struct comm *comm) {
    *course = (struct course){
        .walk = {model, rows, .row_count = row_count, .batch_rows = batch_rows, .meter = meter,
                 .comm = comm},
        .tokens = row_start(rows, row_count),
        .longest = longest_row(rows, row_count),
        .own = rank_share(comm, row_count),
    };
    return walker_open(&course->walker, &course->walk, &course->source);
}

void course_close(struct course *course) {
    walker_close(&course->walker);
    activations_close(&course->source);
    *course = (struct course){0};
}

pare_status course_advance(struct course *course, size_t blocks) {
    const struct model *model = course->walk.model;
    pare_status status = PARE_OK;
    while (status == PARE_OK && course->passed < blocks) {
        struct block *block = model->blocks[course->passed++];
        status = block_load(block, model->backend);
        if (status == PARE_OK)
            status = course_run(course, &course->source, block);
        block_unload(block, model->backend);
    }
    return status;
}

pare_status stream_rows(float **values, const struct activations *stream, size_t first,
                        size_t tokens) {
    *values = activations_at(stream, first);
    return activations_fetch(stream, first, tokens);
}

static pare_status derive(const struct course *course, struct activations *to,
                          const struct activations *from, struct selection channels,
                          const float *map) {
    const struct rows *rows = course->walk.rows;
    struct backend *backend = from->backend;
    activations_close(to);
    TRY(activations_open(to, backend, channels.count, course->tokens, course->walker.batch_tokens));
    for (size_t row = 0; row < course->walk.row_count; row++) {
        size_t first = row_start(rows, row), tokens = row_length(rows, row);
        float *old, *new = activations_at(to, first);
        TRY(stream_rows(&old, from, first, tokens));
        TRY(map ? CONTRACT(backend, new, plain(old), plain(map), tokens, to->width, from->width, 1,
                           .exact = true)
                : REARRANGE(backend, new, old, tokens, to->width, .from_stride = from->width,
                            .column_order = channels.places));
        TRY(activations_keep(to, first, tokens));
    }
    return PARE_OK;
}

pare_status course_copy(const struct course *course, struct activations *to,
                        const struct activations *from, struct selection channels) {
    return derive(course, to, from, channels, NULL);
}

pare_status course_map(const struct course *course, struct activations *to,
                       const struct activations *from, const float *map, size_t width) {
    return derive(course, to, from, (struct selection){.count = width}, map);
}

struct walker course_walker(const struct course *course, struct activations *stream) {
    struct walker walker = course->walker;
    walker.activations = stream;
    return walker;
}

pare_status course_run(const struct course *course, struct activations *stream,
                       const struct block *block) {
    struct walker walker = course_walker(course, stream);
    return walker_run(&walker, block, (struct leg){0});
}
