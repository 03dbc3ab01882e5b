/* From rows as numeric/ holds them to an arrangement's tensors. */
#include <math.h>
#include <string.h>

#include "checkpoint/arrangement.h"
#include "numeric/dense.h"

static void encode_rows(uint8_t *to, size_t stride, uint8_t flip, const struct weights *weights) {
    size_t bytes = format_code_bytes(weights->rounding.format, weights->columns);
    for (size_t row = 0; row < weights->rows; row++)
        for (size_t i = 0; i < bytes; i++)
            to[row * stride + i] = weights->codes[row * bytes + i] ^ flip;
}

static void encode_row_pairs(uint8_t *to, const struct weights *weights) {
    size_t bytes = weights->columns / 2;
    for (size_t row = 0; row < weights->rows; row += 2) {
        const uint8_t *low = weights->codes + row * bytes, *high = low + bytes;
        for (size_t i = 0; i < bytes; i++) {
            *to++ = (uint8_t)(((low[i] & 15) | high[i] << 4) ^ 0x88);
            *to++ = (uint8_t)((low[i] >> 4 | (high[i] & 0xF0)) ^ 0x88);
        }
    }
}

/* Without the tensor's scale. */
static struct grid grid_at(const struct weights *weights, size_t row, size_t group) {
    return row_grid(format_traits(weights->rounding.format), 1,
                    weights_slice(weights, row, 1).block_scales, group);
}

static void encode_steps(uint8_t *to, enum dtype dtype, const struct weights *weights) {
    size_t height = size_max(format_traits(weights->rounding.format)->tile_rows, 1);
    size_t groups = rounding_groups(weights->rounding, weights->columns);
    enum format type = FORMAT_F32;
    format_from_dense_dtype(&type, dtype);
    for (size_t row = 0; row < weights->rows; row += height)
        for (size_t i = 0; i < groups; i++, to += format_code_bytes(type, 1)) {
            float step = grid_at(weights, row, i).step;
            dense_encode(type, to, &step, 1);
        }
}

/* A word holds the zero points of eight rows. */
static void encode_zeros(uint8_t *to, const struct weights *weights) {
    size_t groups = rounding_groups(weights->rounding, weights->columns);
    for (size_t row = 0; row < weights->rows; row++)
        for (size_t i = 0; i < groups; i++) {
            struct grid grid = grid_at(weights, row, i);
            long zero = grid.step == 0 ? 0 : lrintf(grid.offset / grid.step);
            to[(row / 8 * groups + i) * 4 + row % 8 / 2] |= (uint8_t)((zero + 8) << row % 2 * 4);
        }
}

/* No weight can leave the range of FP8 under it. */
static void encode_fp8_scale(uint8_t *to, const struct weights *weights) {
    size_t groups = rounding_groups(weights->rounding, weights->columns);
    float step = 0;
    for (size_t row = 0; row < weights->rows; row++)
        for (size_t i = 0; i < groups; i++)
            step = fmaxf(step, fabsf(grid_at(weights, row, i).step));
    float amax = step * -format_traits(weights->rounding.format)->lowest;
    float scale = rounding_for_amax((struct rounding){.format = FORMAT_FP8}, amax).scale;
    memcpy(to, &scale, sizeof scale);
}

pare_status arrangement_encode(const uint8_t **bytes, uint8_t **copy,
                               const struct arrangement *arrangement, enum part part,
                               const struct weights *weights) {
    size_t size = part_bytes(&arrangement->parts[part]);
    enum code_order order = arrangement->order;
    *copy = NULL;
    *bytes = part == PART_CODES ? weights->codes : weights->block_scales;
    if (part == PART_CODES ? order == ORDER_ROWS && size == weights_code_bytes(weights)
                           : part == PART_STEPS && steps_are_bytes(weights->rounding.format))
        return PARE_OK;
    TRY(ALLOC(*copy, size));
    *bytes = *copy;
    if (part == PART_CODES && order == ORDER_ROW_PAIRS)
        encode_row_pairs(*copy, weights);
    else if (part == PART_CODES)
        encode_rows(*copy, size / weights->rows, order == ORDER_OFFSET_BYTES ? 0x80 : 0, weights);
    else if (part == PART_STEPS)
        encode_steps(*copy, arrangement->parts[part].dtype, weights);
    else if (part == PART_ZEROS)
        encode_zeros(*copy, weights);
    else if (part == PART_FP8_SCALE)
        encode_fp8_scale(*copy, weights);
    else
        memcpy(*copy, (uint64_t[]){weights->rows, weights->columns}, size);
    return PARE_OK;
}
