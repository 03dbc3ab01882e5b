/* From an arrangement's tensors to rows as numeric/ holds them. */
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "checkpoint/arrangement.h"
#include "numeric/dense.h"

struct arranged_rows {
    struct packing base;
    enum code_order order;
    unsigned zero_shortfall;
    const struct tensor *codes, *steps, *zeros;
};

static unsigned nibble_at(const uint8_t *bytes, size_t index) {
    return bytes[index / 2] >> index % 2 * 4 & 15;
}

static size_t awq_place(size_t row) {
    return row / 8 * 8 + row % 8 / 2 + row % 2 * 4;
}

static unsigned scattered_code(const struct arranged_rows *source, const struct weights *shape,
                               size_t row, size_t column) {
    const uint8_t *codes = source->codes->data;
    switch (source->order) {
    case ORDER_ROW_PAIRS:
        return nibble_at(codes, (row / 2 * shape->columns + column) * 2 + row % 2) ^ 8;
    case ORDER_WHOLE_BYTES:
        return nibble_at(codes, (row * shape->columns + column) * 2) ^ 8;
    case ORDER_GPTQ:
        return nibble_at(codes, (column / 8 * shape->rows + row) * 8 + column % 8);
    default:
        return nibble_at(codes, column * shape->rows + awq_place(row));
    }
}

static void unpack_codes(const struct arranged_rows *source, const struct weights *shape,
                         size_t row, uint8_t *codes) {
    size_t bytes = format_code_bytes(shape->rounding.format, shape->columns);
    if (source->order != ORDER_ROWS && source->order != ORDER_OFFSET_BYTES) {
        for (size_t i = 0; i < bytes; i++)
            codes[i] = (uint8_t)(scattered_code(source, shape, row, 2 * i) |
                                 scattered_code(source, shape, row, 2 * i + 1) << 4);
        return;
    }
    memcpy(codes, source->codes->data + row * (source->codes->bytes / shape->rows), bytes);
    for (size_t i = 0; source->order == ORDER_OFFSET_BYTES && i < bytes; i++)
        codes[i] ^= 0x80;
}

/* The tensor is dense. */
static float value_at(const struct tensor *tensor, size_t index) {
    enum format format = FORMAT_F32;
    float value;
    format_from_dense_dtype(&format, tensor->dtype);
    dense_decode(format, &value, tensor->data + format_code_bytes(format, index), 1);
    return value;
}

static float zero_point(const struct arranged_rows *source, const struct weights *shape, size_t row,
                        size_t group) {
    size_t groups = rounding_groups(shape->rounding, shape->columns);
    size_t place = source->order == ORDER_GPTQ  ? group * shape->rows + row
                   : source->order == ORDER_AWQ ? group * shape->rows + awq_place(row)
                                                : (row / 8 * groups + group) * 8 + row % 8;
    return (float)((nibble_at(source->zeros->data, place) + source->zero_shortfall) & 15) - 8;
}

static void unpack_row(const struct packing *packing, const struct weights *shape, size_t row,
                       uint8_t *codes, uint8_t *block_scales) {
    const struct arranged_rows *source = (const struct arranged_rows *)packing;
    const struct format_traits *format = format_traits(shape->rounding.format);
    unpack_codes(source, shape, row, codes);
    size_t groups = block_scales ? rounding_groups(shape->rounding, shape->columns) : 0;
    size_t tile = row / size_max(format->tile_rows, 1);
    bool turned = source->order == ORDER_GPTQ || source->order == ORDER_AWQ;
    for (size_t i = 0; i < groups; i++) {
        float frame[2] = {
            value_at(source->steps, turned ? i * shape->rows + row : tile * groups + i),
            format->grids->has_offsets ? zero_point(source, shape, row, i) : 0};
        memcpy(block_scales + i * format->grids->frame_bytes, frame, format->grids->frame_bytes);
    }
}

/* Producers disagree about axes of length 1. */
static bool same_shape(const struct tensor *a, const struct tensor *b) {
    for (size_t i = 0, j = 0;; i++, j++) {
        while (i < a->rank && a->shape[i] == 1)
            i++;
        while (j < b->rank && b->shape[j] == 1)
            j++;
        if (i == a->rank || j == b->rank)
            return i == a->rank && j == b->rank;
        if (a->shape[i] != b->shape[j])
            return false;
    }
}

static bool is_dense_type(enum dtype dtype) {
    enum format format;
    return format_from_dense_dtype(&format, dtype);
}

static pare_status find_part(struct checkpoint *checkpoint, const struct tensor **tensor,
                             const struct arrangement *arrangement, const char *module,
                             enum part part) {
    const struct tensor *wanted = &arrangement->parts[part];
    char owner[PATH_MAX];
    TRY(part_name(owner, arrangement, module, part));
    const struct tensor *found = tensor_set_find(checkpoint->tensors, owner);
    if (found && found->dtype != wanted->dtype &&
        !(part == PART_SHAPE && found->dtype == DTYPE_I32) &&
        !(is_dense_type(found->dtype) && is_dense_type(wanted->dtype)))
        return fail(PARE_BAD_INPUT, "%s: %s is %s, but the quantization config calls for %s",
                    found->file, found->name, dtype_name(found->dtype), dtype_name(wanted->dtype));
    if (found && same_shape(found, wanted))
        wanted = found;
    owner[strlen(owner) - strlen(arrangement->parts[part].name) - 1] = 0;
    return checkpoint_require(checkpoint, tensor, owner, arrangement->parts[part].name,
                              wanted->rank, wanted->shape);
}

static pare_status read_scale(struct rounding *rounding, const struct arrangement *arrangement,
                              enum part part, const struct tensor *tensor) {
    if (!tensor)
        return PARE_OK;
    float stored = value_at(tensor, 0);
    rounding->scale = scale_from_file(arrangement, part, rounding->format, stored);
    if (!isnormal(rounding->scale) || rounding->scale < 0)
        return fail(PARE_BAD_INPUT, "%s: %s is %g, but a scale must be a positive number",
                    tensor->file, tensor->name, stored);
    return PARE_OK;
}

static pare_status check_stated_shape(const struct tensor *tensor, const struct weights *weights) {
    uint64_t shape[2];
    if (!tensor || (read_stated_shape(shape, tensor) && shape[0] == weights->rows &&
                    shape[1] == weights->columns))
        return PARE_OK;
    return fail(PARE_BAD_INPUT, "%s: %s does not say %zu by %zu, as the config does", tensor->file,
                tensor->name, weights->rows, weights->columns);
}

static bool fits_type(const struct tensor *steps, enum format type) {
    for (size_t i = 0; i < steps->elements; i++)
        if (dense_round(type, value_at(steps, i)) != value_at(steps, i))
            return false;
    return true;
}

/* Some layouts widen every step to F32. Others are to get them back as narrow as they were. */
static enum format step_type_of(const struct tensor *steps) {
    enum format type = FORMAT_F32;
    format_from_dense_dtype(&type, steps->dtype);
    if (type != FORMAT_F32)
        return type;
    return fits_type(steps, FORMAT_BF16)  ? FORMAT_BF16
           : fits_type(steps, FORMAT_F16) ? FORMAT_F16
                                          : FORMAT_F32;
}

static pare_status attach_rows(struct checkpoint *checkpoint, struct stored_linear *layer,
                               const struct arrangement *arrangement,
                               const struct tensor *const *found) {
    const struct tensor *steps = found[PART_STEPS];
    layer->weights.codes = found[PART_CODES]->data;
    layer->weights.block_scales = steps ? steps->data : NULL;
    if (!steps || steps_are_bytes(layer->weights.rounding.format))
        return PARE_OK;
    layer->weights.rounding.step_type = step_type_of(steps);
    struct arranged_rows *rows;
    TRY(ARENA_ALLOC(&checkpoint->arena, rows, 1));
    *rows = (struct arranged_rows){
        {unpack_row}, arrangement->order, arrangement->zero_shortfall, found[PART_CODES],
        steps,        found[PART_ZEROS]};
    layer->packing = &rows->base;
    return PARE_OK;
}

pare_status arrangement_read(struct checkpoint *checkpoint, const struct arrangement *arrangement,
                             struct stored_linear *layer) {
    const struct tensor *found[PART_COUNT] = {0};
    for (enum part part = 0; part < PART_COUNT; part++)
        if (arrangement->parts[part].name)
            TRY(find_part(checkpoint, &found[part], arrangement, layer->module, part));
    TRY(check_stated_shape(found[PART_SHAPE], &layer->weights));
    TRY(read_scale(&layer->weights.rounding, arrangement, PART_SCALE, found[PART_SCALE]));
    TRY(read_scale(&layer->input, arrangement, PART_INPUT_SCALE, found[PART_INPUT_SCALE]));
    TRY(read_scale(&layer->cache, arrangement, PART_CACHE_SCALE, found[PART_CACHE_SCALE]));
    return found[PART_CODES] ? attach_rows(checkpoint, layer, arrangement, found) : PARE_OK;
}
