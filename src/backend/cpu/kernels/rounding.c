/* Rounding to any quantized format, along rows. */
#include "backend/cpu/kernels/rounding.h"

#include "numeric/mx.h"

static struct extent find_extent(const float *values, size_t count) {
    vfloat below = splat(0), above = splat(0);
    for (size_t i = 0; i < count; i += LANES) {
        vfloat some = load_up_to(values + i, count - i);
        below = larger(below, -some);
        above = larger(above, some);
    }
    /* Adding zero takes the sign off a zero. */
    return (struct extent){0 - lane_max(below), lane_max(above) + 0};
}

INLINE vint encode_elements(const struct format_traits *format, vfloat elements) {
    if (format->element == ELEMENT_E2M1)
        return encode_minifloat(E2M1, elements);
    if (format->element == ELEMENT_E4M3)
        return encode_minifloat(E4M3, elements);
    return (vint)anchor_whole(format, elements) - (format->bits == 8 ? 0 : (int)format->lowest);
}

/* `count` is at most BLOCK. */
INLINE void encode_block(const struct format_traits *format, struct lane_grids grids,
                         uint8_t *codes, const float *values, size_t count) {
    uint8_t bytes[BLOCK] = {0};
    for (size_t i = 0; i < count; i += LANES)
        store_low_bytes(
            bytes + i,
            encode_elements(format, to_elements(grids, load_up_to(values + i, count - i))));
    if (format->bits == 4) {
        uint16_t pairs[BLOCK / 2];
        memcpy(pairs, bytes, sizeof pairs);
        for (size_t i = 0; i < BLOCK / 2; i++)
            bytes[i] = (uint8_t)(pairs[i] | pairs[i] >> 4);
    }
    if (count < BLOCK)
        memcpy(codes, bytes, format->bits == 4 ? count / 2 : count);
    else if (format->bits == 4)
        memcpy(codes, bytes, BLOCK / 2);
    else
        memcpy(codes, bytes, BLOCK);
}

INLINE struct lane_grids group_grids(const struct format_traits *format, float scale,
                                     const uint8_t *frames, size_t group) {
    struct grid grid = row_grid(format, scale, frames, group);
    return (struct lane_grids){splat(grid.step), splat(grid.offset)};
}

static void encode_scaled(uint8_t *codes, const struct scaled_values *job,
                          UNUSED const float *log_scales) {
    const struct format_traits format = *format_traits(job->rounding.format);
    const size_t columns = job->columns, group = rounding_group(job->rounding, columns);
    const float scale = tensor_scale(job->rounding);
    for (size_t row = 0; row < job->rows; row++) {
        const uint8_t *frames = scaled_slice(job, row, 1).block_scales;
        for (size_t first = 0, index = 0; first < columns; first += group, index++) {
            struct lane_grids grids = group_grids(&format, scale, frames, index);
            size_t end = row * columns + size_min(first + group, columns);
            for (size_t at = row * columns + first; at < end; at += BLOCK)
                encode_block(&format, grids, codes + (format.bits == 4 ? at / 2 : at),
                             job->values + at, size_min(BLOCK, end - at));
        }
    }
}

static void encode(uint8_t *codes, const struct scaled_values *job) {
    fit_grids(job, find_extent);
    encode_scaled(codes, job, NULL);
}

/* Steps are powers of two, so that their inverses are exact. */
INLINE void round_mx(struct minifloat type, float *output, const float *values, size_t count) {
    for (size_t first = 0; first < count; first += MX_BLOCK) {
        vfloat amax = splat(0);
        for (size_t i = first; i < first + MX_BLOCK; i += LANES)
            amax = larger(amax, magnitude(load(values + i)));
        float step = mx_bounded_step(mx_wanted_step(lane_max(amax), type.largest)), gain = 1 / step;
        for (size_t i = first; i < first + MX_BLOCK; i += LANES) {
            vfloat some = load(values + i);
            store(output + i,
                  round_to_minifloat(type, some * gain) * step + nan_unless_finite(some));
        }
    }
}

static void round_on_frames(float *output, const struct scaled_values *job) {
    const struct format_traits format = *format_traits(job->rounding.format);
    const size_t columns = job->columns, group = rounding_group(job->rounding, columns);
    const size_t height = size_max(format.tile_rows, 1);
    const float scale = tensor_scale(job->rounding);
    for (size_t row = 0; row < job->rows; row++) {
        if (row % height == 0) {
            struct scaled_values tile = scaled_slice(job, row, size_min(height, job->rows - row));
            tile.block_scales = job->block_scales;
            fit_grids(&tile, find_extent);
        }
        for (size_t first = 0, index = 0; first < columns; first += group, index++) {
            struct lane_grids grids = group_grids(&format, scale, job->block_scales, index);
            size_t end = row * columns + size_min(first + group, columns);
            for (size_t at = row * columns + first; at < end; at += LANES) {
                vfloat values = load_up_to(job->values + at, end - at);
                store_up_to(output + at,
                            round_on_grids(&format, grids, values) + nan_unless_finite(values),
                            end - at);
            }
        }
    }
}

static void round_rows(float *output, const struct scaled_values *job) {
    if (job->rounding.format == FORMAT_MXFP4)
        round_mx(E2M1, output, job->values, job->rows * job->columns);
    else if (job->rounding.format == FORMAT_MXFP8)
        round_mx(E4M3, output, job->values, job->rows * job->columns);
    else
        round_on_frames(output, job);
}

const struct rounding_kernels AT_LEVEL(rounding_kernels) = {encode, encode_scaled, round_rows,
                                                            NULL};
