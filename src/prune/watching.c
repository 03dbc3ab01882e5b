/* Shows what goes on inside a block, or one of its parts. */
#include "prune/course.h"
#include "prune/regression.h"

struct held {
    float *values;
    size_t tokens;
};

/* Holds the inner channels of a batch until its output is there. */
struct tap {
    struct observer observer;
    struct room room;
    const struct block *block;
    passage_visitor *visit;
    void *user;
    struct held inner, values;
};

static pare_status hold(const struct tap *tap, struct held *held, const float *values,
                        size_t rows) {
    size_t columns = block_inner(tap->block);
    held->tokens += rows;
    return copy_floats(tap->room.backend, held->values + (held->tokens - rows) * columns, values,
                       rows, columns);
}

static pare_status see(struct observer *observer, const struct linear *first, const float *input,
                       size_t rows) {
    struct tap *tap = (struct tap *)observer;
    return tap->inner.values && first == block_writer(tap->block)
               ? hold(tap, &tap->inner, input, rows)
               : PARE_OK;
}

static pare_status see_values(struct observer *observer, const float *values, size_t rows) {
    struct tap *tap = (struct tap *)observer;
    return hold(tap, &tap->values, values, rows);
}

static pare_status see_batch(struct observer *observer, const struct pass *pass,
                             size_t first_token) {
    struct tap *tap = (struct tap *)observer;
    for (size_t row = 0; row < pass->segment_count; row++) {
        size_t at = pass->segments[row].first_query, inner = block_inner(tap->block);
        struct passage passage = {first_token + at, pass->segments[row].queries,
                                  .output = pass->residual + at * tap->block->width};
        if (tap->inner.values) {
            passage.inner = tap->inner.values + at * inner;
            passage.scored = tap->values.tokens ? tap->values.values + at * inner : passage.inner;
        }
        TRY(tap->visit(tap->user, &passage));
    }
    tap->inner.tokens = tap->values.tokens = 0;
    return PARE_OK;
}

static pare_status run_block(struct tap *tap, const struct walker *walker) {
    size_t count = walker->batch_tokens * block_inner(tap->block);
    if (!tap->block->part_count)
        TRY(ON_DEVICE(&tap->room, tap->inner.values, count));
    if (tap->block->inner_norm)
        TRY(ON_DEVICE(&tap->room, tap->values.values, count));
    return walker_run(walker, tap->block, (struct leg){.observer = &tap->observer});
}

pare_status course_watch(const struct course *course, struct activations *stream,
                         const struct block *block, passage_visitor *visit, void *user) {
    struct walker walker = course_walker(course, stream);
    struct tap tap = {{.see = see, .see_values = see_values, .see_batch = see_batch},
                      {.backend = stream->backend},
                      block,
                      visit,
                      .user = user};
    return room_leave(&tap.room, run_block(&tap, &walker));
}

/* How many of the roster's tokens lie before a row. */
static size_t listed_before(const struct roster *roster, const struct rows *rows, size_t row) {
    size_t count = 0;
    while (count < roster->count && roster->places[count] < row_start(rows, row))
        count++;
    return count;
}

static pare_status run_part(struct tap *tap, const struct course *course,
                            const struct roster *roster) {
    const struct block *part = tap->block;
    const uint32_t *places = roster->places;
    const struct rows *rows = course->walk.rows;
    size_t middle = middle_token(rows), end = listed_before(roster, rows, share_end(course->own));
    struct pass pass = {tap->room.backend, &tap->observer, .scratch = course->walker.scratch,
                        .replay = true};
    TRY(ON_DEVICE(&tap->room, pass.residual, course->longest * part->width));
    TRY(ON_DEVICE(&tap->room, tap->inner.values, course->longest * block_inner(part)));
    for (size_t at = listed_before(roster, rows, course->own.first); at < end; at += pass.tokens) {
        pass.tokens = size_min(course->longest, end - at);
        while (places[at] < middle && places[at + pass.tokens - 1] >= middle)
            pass.tokens--;
        tap->inner.tokens = 0;
        TRY(activations_gather(pass.residual, roster->stream, places + at, pass.tokens));
        TRY(part->kind->forward(part, &pass));
        TRY(tap->visit(tap->user, &(struct passage){places[at], pass.tokens, tap->inner.values,
                                                    tap->inner.values, NULL, places + at,
                                                    roster->shares + at}));
    }
    return PARE_OK;
}

pare_status course_watch_part(const struct course *course, const struct roster *roster,
                              struct block *part, passage_visitor *visit, void *user) {
    struct tap tap = {
        {.see = see}, {.backend = roster->stream->backend}, part, visit, .user = user};
    bool loads = !part->linears->matrix;
    pare_status status = block_load(part, tap.room.backend);
    if (status == PARE_OK)
        status = run_part(&tap, course, roster);
    if (loads)
        block_unload(part, tap.room.backend);
    return room_leave(&tap.room, status);
}
