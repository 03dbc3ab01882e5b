/* The rule of each format, on values that were worked out from its definition. */
#include "base/random.h"
#include "base/size.h"
#include "numeric/dense.h"
#include "numeric/minifloat.h"
#include "numeric/weights.h"
#include "support/support.h"

enum {
    ROOM = 130 * 130
};

static uint8_t codes[ROOM], grids[ROOM];
static float decoded[ROOM];

#define AS(name) ((struct rounding){.format = FORMAT_##name})
#define assert_bytes(actual, ...)                                                                  \
    assert_memory_equal(actual, ((uint8_t[]){__VA_ARGS__}), sizeof((uint8_t[]){__VA_ARGS__}))
#define assert_floats(actual, ...)                                                                 \
    assert_memory_equal(actual, ((float[]){__VA_ARGS__}), sizeof((float[]){__VA_ARGS__}))

static struct weights round_trip(struct rounding rounding, const float *values, size_t rows,
                                 size_t columns) {
    struct weights weights =
        weights_encode(codes, &(struct scaled_values){values, grids, rows, columns, rounding});
    weights_decode(decoded, &weights);
    return weights;
}

static void nvfp4_breaks_every_tie_to_even(void **state) {
    (void)state;
    const float values[] = {0.75F,   -0.75F,  0.03125F, 0.09375F,   0.15625F, 0.21875F,
                            0.3125F, 0.4375F, 0.625F,   -0.015625F, 0,        0.0625F,
                            -0.125F, 0.25F,   -0.375F,  0.5F};
    round_trip(rounding_for_amax(AS(NVFP4), 2.625F), values, 1, 16);
    assert_bytes(grids, 0x70);
    assert_bytes(codes, 0xF7, 0x20, 0x42, 0x64, 0x86, 0x10, 0x4A, 0x6D);
    assert_floats(decoded, 0.75F, -0.75F, 0, 0.125F, 0.125F, 0.25F, 0.25F, 0.5F, 0.5F);
}

static void nvfp4_scales_stay_finite_and_positive(void **state) {
    (void)state;
    float values[48] = {[16] = 1e-30F, [32] = -3e38F, [33] = 1e38F};
    round_trip(rounding_for_amax(AS(NVFP4), 1e38F), values, 1, 48);
    assert_int_equal(grids[0], 0x38); /* a zero block gets 1 */
    assert_int_equal(grids[2], 0x7E);
    assert_int_equal(codes[16], 0x7F);

    round_trip(rounding_for_amax(AS(NVFP4), 1), values, 1, 32);
    assert_int_equal(grids[1], 0x01); /* a tiny block gets the smallest scale, not zero */

    assert_true(isnormal(rounding_for_amax(AS(NVFP4), 0).scale));
    assert_true(isnormal(rounding_for_amax(AS(NVFP4), 0x1p-149F).scale * 0x1p-9F));
}

static void mx_steps_rise_at_seven_quarters(void **state) {
    (void)state;
    float values[96] = {nextafterf(7, 0), 2.5F, [32] = -7, 2.5F, [64] = 0x1p-20F};
    round_trip(AS(MXFP4), values, 1, 96);
    assert_bytes(grids, 127, 128, 105);
    assert_floats(decoded, 6, 2);
    assert_floats(decoded + 32, -8, 2);
    round_trip(AS(MXFP8), values, 1, 96);
    assert_bytes(grids, 121, 122, 99);
    assert_bytes(codes, 0x7E, 0x72);
    assert_floats(decoded + 32, -7, 2.5F);
}

static void integers_round_to_even_under_steps_of_their_type(void **state) {
    (void)state;
    const float values[16] = {-7, 2.5F, 3.5F, -0.5F};
    round_trip(AS(INT4), values, 1, 16);
    assert_floats(grids, 1);
    assert_bytes(codes, 0xA1, 0x8C, 0x88);
    round_trip(AS(INT8), (float[]){254, -254, -3, 5, 0, 0, 0, 0}, 2, 4);
    assert_floats(grids, 2, 1);
    assert_bytes(codes, 0x7F, 0x81, 0xFE, 0x02);
    for (enum format type = FORMAT_F32; type <= FORMAT_BF16; type++) {
        round_trip((struct rounding){FORMAT_INT8, .step_type = type}, values, 1, 16);
        assert_floats(grids, dense_round(type, 7.0F / 127));
    }
}

static void zero_points_keep_zero_exact(void **state) {
    (void)state;
    round_trip(AS(INT4_ASYMMETRIC), (float[]){-1.1F, 6.4F, 0, 0.8F, 30, 4, 9, 21}, 2, 4);
    assert_floats(grids, 0.5F, -6, 2, -8);
    assert_floats(decoded, -1, 6.5F, 0, 1, 30, 4, 8, 20);
}

static void tiles_share_a_step_up_to_ragged_edges(void **state) {
    (void)state;
    static float values[130 * 130] = {
        [127 * 130] = 448, [129] = -896, [128 * 130 + 127] = 224, [130 * 130 - 1] = 112};
    round_trip(AS(FP8_TILED), values, 130, 130);
    for (size_t row = 0; row < 130; row++)
        assert_floats(grids + 8 * row, row < 128 ? 1 : 0.5F, row < 128 ? 2 : 0.25F);
    assert_memory_equal(decoded, values, sizeof values);
}

static void ggml_gives_the_extreme_its_lowest_code(void **state) {
    (void)state;
    const float values[32] = {4, -3.9F, 1.1F};
    round_trip(AS(Q4_0), values, 1, 32);
    assert_bytes(grids, 0x00, 0xB8);
    assert_floats(decoded, 4, -3.5F, 1);
    round_trip(AS(Q5_0), values, 1, 32);
    assert_bytes(codes, 0, 31, 12, 16);
    round_trip(AS(Q4_1), (float[32]){-1, 6.5F, 2.2F}, 1, 32);
    assert_bytes(grids, 0x00, 0x38, 0x00, 0xBC);
    assert_bytes(codes, 0xF0, 0x26);
}

/* The twelve bytes are those that ggml's get_scale_min_k4 reads these numbers from. */
static void k_frames_pack_six_bit_numbers_as_ggml_does(void **state) {
    (void)state;
    const float steps[] = {63, 2, 3, 4, 17, 34, 51, 60}, offsets[] = {5, 6, 7, 8, 63, 41, 26, 11};
    float values[256];
    for (size_t i = 0; i < 256; i++)
        values[i] = (float)(i % 16) * steps[i / 32] - offsets[i / 32] / 2;
    round_trip(AS(Q4_K), values, 1, 256);
    assert_bytes(grids, 0x00, 0x3C, 0x00, 0x38, 0x7F, 0x82, 0xC3, 0xC4, 0xC5, 0x86, 0x47, 0x08,
                 0xF1, 0x92, 0xA3, 0xBC);
    assert_memory_equal(decoded, values, sizeof values);
}

static struct weights random_weights(enum format format, float *values) {
    for (size_t i = 0; i < 512; i++)
        values[i] = 2 * random_uniform(format, 0, i) - 1;
    return round_trip(rounding_for_amax((struct rounding){.format = format}, 1), values, 2, 256);
}

/* Latent weights start from decoded ones, and must give the same file back. */
static void decoded_weights_keep_their_codes(void **state) {
    (void)state;
    for (enum format format = FORMAT_FP8; format < FORMAT_COUNT; format++) {
        float values[512], again[512];
        struct weights weights = random_weights(format, values);
        encode_on_grids(codes, &(struct scaled_values){decoded, grids, 2, 256, weights.rounding});
        weights_decode(again, &weights);
        for (size_t i = 0; i < 512; i++) {
            assert_true(again[i] == decoded[i]);
            assert_true(weights_dither(&weights, i / 256, i % 256, again[i], 0) == again[i]);
        }
    }
}

static void dithering_is_right_on_average(void **state) {
    (void)state;
    for (enum format format = FORMAT_FP8; format < FORMAT_COUNT; format++) {
        float values[512], moved[512], rounded[512], sums[512] = {0};
        struct weights weights = random_weights(format, values);
        for (size_t draw = 0; draw < 64; draw++) {
            for (size_t i = 0; i < 512; i++)
                moved[i] = weights_dither(&weights, i / 256, i % 256, 0.7F * values[i],
                                          ((float)draw + 0.5F) / 64);
            encode_on_grids(codes, &(struct scaled_values){moved, grids, 2, 256, weights.rounding});
            weights_decode(rounded, &weights);
            for (size_t i = 0; i < 512; i++)
                sums[i] += rounded[i];
        }
        float bias = 0, plain = 0;
        for (size_t i = 0; i < 512; i++) {
            bias += fabsf(sums[i] / 64 - 0.7F * values[i]);
            plain += fabsf(decoded[i] - values[i]);
        }
        assert_true(bias < plain / 32);
    }
}

static void grids_that_are_not_finite_are_found(void **state) {
    (void)state;
    for (enum format format = FORMAT_FP8; format < FORMAT_COUNT; format++) {
        float values[512];
        struct weights weights = random_weights(format, values);
        const struct grid_codec *codec = format_traits(format)->grids;
        assert_true(codes_are_finite(&weights) && block_scales_are_finite(&weights));
        codes[weights_code_bytes(&weights) - 1] = 0xFF;
        assert_int_equal(codes_are_finite(&weights),
                         format_traits(format)->element != ELEMENT_E4M3);
        if (!codec)
            continue;
        memset(grids + weights_scale_bytes(&weights) - codec->frame_bytes, 0xFF,
               codec->frame_bytes);
        assert_false(block_scales_are_finite(&weights));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nvfp4_breaks_every_tie_to_even),
        cmocka_unit_test(nvfp4_scales_stay_finite_and_positive),
        cmocka_unit_test(mx_steps_rise_at_seven_quarters),
        cmocka_unit_test(integers_round_to_even_under_steps_of_their_type),
        cmocka_unit_test(zero_points_keep_zero_exact),
        cmocka_unit_test(tiles_share_a_step_up_to_ragged_edges),
        cmocka_unit_test(ggml_gives_the_extreme_its_lowest_code),
        cmocka_unit_test(k_frames_pack_six_bit_numbers_as_ggml_does),
        cmocka_unit_test(decoded_weights_keep_their_codes),
        cmocka_unit_test(dithering_is_right_on_average),
        cmocka_unit_test(grids_that_are_not_finite_are_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
