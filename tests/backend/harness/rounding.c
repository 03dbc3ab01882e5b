#include <math.h>
#include <string.h>

#include "backend/training.h"
#include "harness.h"
#include "numeric/codecs.h"
#include "numeric/minifloat.h"

static void check_round_values(struct trial *trial, enum format format, size_t count) {
    begin_case(trial, "round %zu values to %s", count, format_traits(format)->name);
    float *values = random_floats(trial, count, 4), *device = to_device(trial, values, count * 4);
    struct rounding rounding = rounding_for_amax(format, 3.3F);
    must(RUN(trial->backend, round_values, device, device, count, rounding));
    float *rounded = from_device(trial, device, count * 4);
    uint8_t *codes = host_alloc(trial, count, 4), *scales = host_alloc(trial, count, 1);
    format_traits(format)->encode(codes, scales, values, count, rounding.scale);
    format_traits(format)->decode(values, codes, scales, count, rounding.scale);
    for (size_t i = 0; i < count; i++)
        expect_near(trial, i, rounded[i], values[i], 0);
}

/* Some blocks are clipped by their scale, and the first has a scale of 0. */
static void check_given_scales(struct trial *trial, size_t blocks, bool learned) {
    begin_case(trial, "encode_scaled and scale_gradients of %zu blocks", blocks);
    size_t count = blocks * NVFP4_BLOCK;
    struct rounding rounding = rounding_for_amax(FORMAT_NVFP4, 4);
    float *values = random_floats(trial, count, 1), *outer = random_floats(trial, count, 1);
    float *logs = random_floats(trial, blocks, 1.5F);
    uint8_t *scales = host_alloc(trial, blocks, 1), *blank = host_alloc(trial, count, 1);
    for (size_t i = 0; i < blocks; i++) {
        logs[i] = i ? logs[i] + 6.5F : -32;
        scales[i] = (uint8_t)minifloat_encode(E4M3, exp2f(logs[i]));
    }
    struct scaled_values job = {to_device(trial, values, count * 4),
                                to_device(trial, learned ? blank : scales, blocks), count,
                                rounding};
    uint8_t *codes = to_device(trial, blank, count / 2);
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

void check_rounding(struct trial *trial) {
    static const size_t blocks[] = {1, 3, 16, 37, 1100};
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        for (enum format format = 0; format < FORMAT_COUNT; format++)
            check_round_values(trial, format,
                               blocks[i] * 16 - (format_traits(format)->block ? 0 : i));
        check_given_scales(trial, blocks[i], false);
        check_given_scales(trial, blocks[i], true);
    }
}
