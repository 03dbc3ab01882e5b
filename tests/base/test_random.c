#include "support/support.h"

#include "base/random.h"

/* The first nextLong() of Java's SplittableRandom, which is SplitMix64, for three seeds. */
static void the_mixer_is_splitmix64(void **state) {
    (void)state;
    assert_int_equal(random_mix(0), 0xE220A8397B1DCDAFU);
    assert_int_equal(random_mix(1234567), 0x599ED017FB08FC85U);
    assert_int_equal(random_mix(UINT64_MAX), 0xE4D971771B652C20U);
}

/* Pairs of draws whose seed, stream or counter differ by one fill a square evenly. */
static void neighbouring_draws_are_independent(void **state) {
    (void)state;
    enum {
        SIDE = 8,
        EXPECTED = 500
    };
    for (int axis = 0; axis < 3; axis++) {
        int cells[SIDE * SIDE] = {0};
        for (int i = 0; i < SIDE * SIDE * EXPECTED; i++) {
            uint64_t n = 2 * (uint64_t)i;
            float x = random_uniform(0, 0, n);
            float y = random_uniform(axis == 0, axis == 1, n + (axis == 2));
            assert_true(x >= 0 && x < 1 && y >= 0 && y < 1);
            cells[(int)(x * SIDE) * SIDE + (int)(y * SIDE)]++;
        }
        double chi_squared = 0;
        for (int cell = 0; cell < SIDE * SIDE; cell++) {
            double excess = cells[cell] - EXPECTED;
            chi_squared += excess * excess / EXPECTED;
        }
        assert_true(chi_squared < 103.4); /* the 99.9th percentile for 63 degrees of freedom */
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_mixer_is_splitmix64),
        cmocka_unit_test(neighbouring_draws_are_independent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
