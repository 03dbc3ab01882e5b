/* Every code and every tie of the narrow types, against their definitions. */
#include "numeric/dense.h"
#include "numeric/minifloat.h"
#include "support/support.h"

static double defined_value(struct minifloat type, uint32_t code) {
    int bias = (1 << (type.exponent_bits - 1)) - 1, exponent = (int)(code >> type.mantissa_bits);
    double fraction = ldexp(code % (1U << type.mantissa_bits), -type.mantissa_bits);
    return exponent ? ldexp(1 + fraction, exponent - bias) : ldexp(fraction, 1 - bias);
}

static void assert_encodes(struct minifloat type, float value, uint32_t code) {
    assert_int_equal(minifloat_encode(type, value), code);
    assert_int_equal(minifloat_encode(type, -value), value ? code | minifloat_sign(type) : code);
}

static void check_type(struct minifloat type, uint32_t last_code) {
    for (uint32_t code = 0; code <= last_code; code++) {
        float value = (float)defined_value(type, code);
        assert_int_equal(float_bits(minifloat_decode(type, code)), float_bits(value));
        assert_int_equal(float_bits(minifloat_decode(type, code | minifloat_sign(type))),
                         float_bits(-value));
        assert_encodes(type, value, code);
        if (code == last_code)
            break;
        float tie = (value + (float)defined_value(type, code + 1)) / 2;
        assert_encodes(type, nextafterf(tie, 0), code);
        assert_encodes(type, tie, code + code % 2);
        assert_encodes(type, nextafterf(tie, INFINITY), code + 1);
    }
    assert_true(type.largest == defined_value(type, last_code));
    assert_encodes(type, 1.5F * type.largest, last_code);
    assert_encodes(type, INFINITY, last_code);
    assert_encodes(type, 0x1p-149F, 0);
}

static void e2m1_rounds_to_even_and_saturates(void **state) {
    (void)state;
    check_type(E2M1, 7);
}

static void e4m3_rounds_to_even_and_saturates(void **state) {
    (void)state;
    check_type(E4M3, 0x7E);
    assert_true(isnan(minifloat_decode(E4M3, 0x7F)) && isnan(minifloat_decode(E4M3, 0xFF)));
    assert_int_equal(minifloat_encode(E4M3, NAN), 0x7F);
}

static void e5m2_rounds_to_even_and_saturates(void **state) {
    (void)state;
    check_type(E5M2, 0x7B);
    assert_true(minifloat_decode(E5M2, 0xFC) == -INFINITY);
    for (uint32_t code = 0x7D; code <= 0x7F; code++)
        assert_true(isnan(minifloat_decode(E5M2, code)));
}

static void f16_rounds_to_even_and_overflows(void **state) {
    (void)state;
    check_type(E5M10, 0x7BFF);
    uint16_t codes[3];
    dense_encode(FORMAT_F16, (uint8_t *)codes, (float[]){65519, -65520, -0.0F}, 3);
    assert_memory_equal(codes, ((uint16_t[]){0x7BFF, 0xFC00, 0x8000}), sizeof codes);
}

static void bf16_rounds_to_even(void **state) {
    (void)state;
    for (uint32_t code = 0; code < 0x7F80; code++) {
        uint32_t tie = code << 16 | 0x8000;
        assert_int_equal(bf16_encode(float_from_bits(tie - 1)), code);
        assert_int_equal(bf16_encode(float_from_bits(tie)), code + code % 2);
        assert_int_equal(bf16_encode(-float_from_bits(tie + 1)), 0x8000 + code + 1);
    }
    assert_true(isnan(bf16_decode(bf16_encode(float_from_bits(0x7FFFFFFF)))));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(e2m1_rounds_to_even_and_saturates),
        cmocka_unit_test(e4m3_rounds_to_even_and_saturates),
        cmocka_unit_test(e5m2_rounds_to_even_and_saturates),
        cmocka_unit_test(f16_rounds_to_even_and_overflows),
        cmocka_unit_test(bf16_rounds_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
