#include "model/excerpt.h"

size_t excerpt_size(const struct excerpt *excerpt) {
    size_t size = 0;
    for (size_t i = 0; i < excerpt->run_count; i++)
        size += excerpt->runs[i].count;
    return size;
}

bool excerpt_is_sound(const struct excerpt *excerpt) {
    if (!excerpt->run_count || excerpt->run_count > MOST_EXCERPT_RUNS)
        return false;
    for (size_t i = 0, end = 0; i < excerpt->run_count; i++) {
        struct range run = excerpt->runs[i];
        if (!run.count || run.first < end || !size_add(&end, run.first, run.count) ||
            end > excerpt->period)
            return false;
    }
    return true;
}

struct excerpt excerpt_scaled(struct excerpt excerpt, size_t times, size_t per) {
    excerpt.period = excerpt.period / per * times;
    for (struct range *run = excerpt.runs; run < excerpt.runs + excerpt.run_count; run++)
        *run = (struct range){run->first / per * times, run->count / per * times};
    return excerpt;
}

struct range excerpt_locate(const struct excerpt *excerpt, size_t index) {
    const size_t size = size_max(excerpt_size(excerpt), 1);
    const struct range *run = excerpt->runs;
    size_t within = index % size;
    for (; within >= run->count; run++)
        within -= run->count;
    return (struct range){index / size * excerpt->period + run->first + within,
                          run->count - within};
}

static void cut_row(const struct packing *packing, const struct weights *shape, size_t row,
                    uint8_t *codes, uint8_t *block_scales) {
    const struct cutter *cutter = (const struct cutter *)packing;
    const struct stored_linear *source = &cutter->source;
    const struct rounding rounding = shape->rounding;
    const size_t place = excerpt_locate(&cutter->rows, row).first, first = cutter->columns.first;
    struct weights whole = source->weights;
    if (source->packing) {
        uint8_t *scales = cutter->row + format_code_bytes(rounding.format, whole.columns);
        source->packing->unpack_row(source->packing, &whole, place, cutter->row,
                                    block_scales ? scales : NULL);
        whole.codes = cutter->row;
        whole.block_scales = scales;
    } else {
        whole = weights_slice(&whole, place, 1);
    }
    memcpy(codes, whole.codes + format_code_bytes(rounding.format, first),
           format_code_bytes(rounding.format, shape->columns));
    if (!block_scales)
        return;
    bool has_one_grid = rounding_groups(rounding, whole.columns) == 1;
    memcpy(block_scales,
           whole.block_scales + (has_one_grid ? 0 : rounding_scale_bytes(rounding, first)),
           rounding_scale_bytes(rounding, shape->columns));
}

pare_status stored_linear_cut(struct stored_linear *part, const struct stored_linear *whole,
                              struct excerpt rows, struct range columns, struct arena *arena) {
    const struct weights *shape = &whole->weights;
    struct cutter *cutter;
    *part = *whole;
    if (excerpt_is_whole(&rows) && columns.count == shape->columns)
        return PARE_OK;
    TRY(ARENA_ALLOC(arena, cutter, 1));
    *cutter = (struct cutter){{cut_row}, *whole, rows, .columns = columns};
    part->packing = &cutter->packing;
    part->weights.rows = excerpt_size(&rows);
    part->weights.columns = columns.count;
    return whole->packing ? ARENA_ALLOC(arena, cutter->row, weights_bytes(shape) / shape->rows)
                          : PARE_OK;
}

const struct cutter *cutter_of(const struct stored_linear *linear) {
    bool is_cut = linear->packing && linear->packing->unpack_row == cut_row;
    return is_cut ? (const struct cutter *)linear->packing : NULL;
}
