#include <math.h>
#include <string.h>

#include "backend/training.h"
#include "base/size.h"
#include "formats.h"
#include "numeric/minifloat.h"

struct sizes {
    size_t rows, columns;
};

/* Few significant bits make ties common under steps that are powers of two. Runs of values range
 * from below the smallest step to above the largest; some are zero, and some have one sign. */
static float *hard_values(struct trial *trial, size_t count, size_t run) {
    static const int far[] = {-140, -126, -104, -60, 17, 24, 60, 100};
    float *values = random_floats(trial, count, 1);
    for (size_t first = 0; first < count; first += run) {
        size_t kind = random_below(trial, 12), end = size_min(first + run, count);
        int exponent =
            kind == 0 ? far[random_below(trial, COUNT_OF(far))] : (int)random_below(trial, 29) - 24;
        for (size_t i = first; i < end; i++) {
            float value = kind % 2 ? ((float)random_below(trial, 57) - 28) / 4 : values[i];
            value = kind == 1   ? value * 0
                    : kind == 2 ? fabsf(value)
                    : kind == 3 ? -fabsf(value)
                                : value;
            values[i] = ldexpf(value, exponent);
        }
        if (kind == 4)
            values[first + random_below(trial, end - first)] *= 1e5F;
    }
    return values;
}

static void expect_bytes(struct trial *trial, const void *device, const uint8_t *expected,
                         size_t count) {
    const uint8_t *actual = from_device(trial, device, count);
    for (size_t i = 0; i < count; i++)
        expect_near(trial, i, actual[i], expected[i], 0);
}

static void *blank(struct trial *trial, size_t bytes) {
    return to_device(trial, memset(host_alloc(trial, bytes + 1, 1), 0xA5, bytes), bytes);
}

/* Then other values on the same grids, which clip them. */
static void check_encode(struct trial *trial, struct rounding rounding, struct sizes s,
                         size_t run) {
    begin_case(trial, "encode %zu by %zu as %s at scale %g", s.rows, s.columns,
               rounding_name(rounding).text, rounding.scale);
    size_t count = s.rows * s.columns;
    float *values = hard_values(trial, count, run);
    struct weights expected = host_encode(trial, values, s.rows, s.columns, rounding);
    size_t code_bytes = weights_code_bytes(&expected), grid_bytes = weights_scale_bytes(&expected);
    struct scaled_values job = {to_device(trial, values, count * 4), blank(trial, grid_bytes),
                                s.rows, s.columns, rounding};
    uint8_t *codes = blank(trial, code_bytes);
    must(RUN(trial->backend, encode, codes, &job));
    expect_bytes(trial, job.block_scales, expected.block_scales, grid_bytes);
    expect_bytes(trial, codes, expected.codes, code_bytes);
    expect(trial, format_is_dense(rounding.format) || block_scales_are_finite(&expected),
           "the grids are finite");
    if (format_is_dense(rounding.format))
        return;

    for (size_t i = 0; i < count; i++)
        values[i] *= i % 3 ? 1.5F : -3;
    job.values = to_device(trial, values, count * 4);
    must(RUN(trial->backend, encode_scaled, codes, &job, NULL));
    expect_bytes(trial, job.block_scales, expected.block_scales, grid_bytes);
    uint8_t *moved = host_alloc(trial, code_bytes, 1);
    encode_on_grids(moved, &(struct scaled_values){values, (uint8_t *)expected.block_scales, s.rows,
                                                   s.columns, rounding});
    expect_bytes(trial, codes, moved, code_bytes);
}

static float *round_in_place(struct trial *trial, const float *values, struct sizes s,
                             struct rounding rounding) {
    float *device = to_device(trial, values, s.rows * s.columns * 4);
    must(RUN(trial->backend, round_values, device, device, s.rows, s.columns, rounding));
    return from_device(trial, device, s.rows * s.columns * 4);
}

static void check_round_values(struct trial *trial, struct rounding rounding, struct sizes s,
                               size_t run) {
    begin_case(trial, "round %zu by %zu to %s", s.rows, s.columns, rounding_name(rounding).text);
    size_t count = s.rows * s.columns;
    float *values = hard_values(trial, count, run);
    struct weights encoded = host_encode(trial, values, s.rows, s.columns, rounding);
    float *expected = host_decode(trial, &encoded);
    float *actual = round_in_place(trial, values, s, rounding);
    for (size_t i = 0; i < count; i++)
        if (actual[i] != expected[i])
            expect_near(trial, i, actual[i], expected[i], 0);

    size_t bad = random_below(trial, count);
    values[bad] = bad % 3 == 0 ? NAN : bad % 3 == 1 ? INFINITY : -INFINITY;
    actual = round_in_place(trial, values, s, rounding);
    expect(trial, !isfinite(actual[bad]), "a value that is not finite stays so");
    size_t tile = s.columns * size_max(format_traits(rounding.format)->tile_rows, 1);
    for (size_t i = 0; i < count; i++)
        expect(trial, i / tile == bad / tile || actual[i] == expected[i],
               "a bad value spoils no row that has other grids");
}

/* Some blocks are clipped by their scale, and the first has a scale of 0. */
static void check_given_scales(struct trial *trial, size_t blocks, bool learned) {
    begin_case(trial, "encode_scaled and scale_gradients of %zu blocks", blocks);
    size_t count = blocks * NVFP4_BLOCK;
    struct rounding rounding = rounding_for_amax(rounding_at(FORMAT_NVFP4), 4);
    float *values = random_floats(trial, count, 1), *outer = random_floats(trial, count, 1);
    float *logs = random_floats(trial, blocks, 1.5F);
    uint8_t *scales = host_alloc(trial, blocks, 1), *zeros = host_alloc(trial, count, 1);
    for (size_t i = 0; i < blocks; i++) {
        logs[i] = i ? logs[i] + 6.5F : -32;
        scales[i] = (uint8_t)minifloat_encode(E4M3, exp2f(logs[i]));
    }
    struct scaled_values job = {to_device(trial, values, count * 4),
                                to_device(trial, learned ? zeros : scales, blocks), blocks,
                                NVFP4_BLOCK, rounding};
    uint8_t *codes = to_device(trial, zeros, count / 2);
    float *gradients = to_device(trial, logs, blocks * 4);
    must(RUN(trial->backend, encode_scaled, codes, &job, learned ? gradients : NULL));
    must(RUN(trial->backend, scale_gradients, gradients, &job, to_device(trial, outer, count * 4)));
    codes = from_device(trial, codes, count / 2);
    gradients = from_device(trial, gradients, blocks * 4);
    expect(trial, memcmp(from_device(trial, job.block_scales, blocks), scales, blocks) == 0,
           "the scales are the nearest");
    for (size_t block = 0; block < blocks; block++) {
        float step = minifloat_decode(E4M3, scales[block]) * rounding.scale;
        double sum = 0;
        for (size_t i = block * NVFP4_BLOCK; i < (block + 1) * NVFP4_BLOCK; i++) {
            float scaled = step > 0 ? values[i] / step : 0;
            uint32_t code = minifloat_encode(E2M1, scaled);
            expect_near(trial, i, codes[i / 2] >> 4 * (i % 2) & 15, code, 0);
            sum += (double)outer[i] * (minifloat_decode(E2M1, code) -
                                       (fabsf(scaled) <= 6 + 6 * 0x1p-20F ? scaled : 0));
        }
        expect_near(trial, block, gradients[block], sum * step * M_LN2, 64 * EPSILON * step);
    }
}

static void check_format(struct trial *trial, struct rounding rounding, struct sizes s,
                         size_t run) {
    /* An input may end in a short group. */
    size_t ragged = rounding.group ? round_up(s.columns, 2) : fitting_width(rounding, s.columns);
    check_round_values(trial, rounding_for_amax(rounding, 3.3F), (struct sizes){s.rows, ragged},
                       run);
    s.columns = fitting_width(rounding, s.columns);
    check_encode(trial, rounding_for_amax(rounding, 7.3F), s, run);
    if (format_has_scale(rounding.format))
        check_encode(trial, (struct rounding){.format = rounding.format, .scale = 0x1p-8F}, s, run);
}

void check_rounding(struct trial *trial) {
    /* Around the vectors and groups; then ragged tiles, and enough for threads. */
    static const struct sizes sizes[] = {{1, 1},   {3, 15},    {2, 16},   {5, 33},
                                         {3, 300}, {131, 150}, {37, 1100}};
    for (size_t i = 0; i < rounding_count(); i++)
        for (size_t s = 0; s < COUNT_OF(sizes); s++) {
            struct rounding rounding = rounding_at(i);
            bool tiled = format_traits(rounding.format)->tile_rows;
            if (trial->quick && s >= (tiled ? 6U : 5U))
                break;
            size_t width = fitting_width(rounding, sizes[s].columns);
            check_format(trial, rounding, sizes[s], 16);
            if (!trial->quick)
                check_format(trial, rounding, sizes[s],
                             size_max(rounding_multiple(rounding), s % 2 ? width : 32));
        }
    static const size_t blocks[] = {1, 3, 16, 37, 1100};
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        check_given_scales(trial, blocks[i], false);
        check_given_scales(trial, blocks[i], true);
    }
}
