#include "support/support.h"

#include <math.h>

#include "base/random.h"
#include "rl/advantage.h"

#define MOST 16

static void expect_advantages(const double *rewards, const double *expected, size_t count,
                              struct advantage_rule rule) {
    double found[MOST];
    find_advantages(found, rewards, count, rule);
    for (size_t i = 0; i < count; i++)
        assert_true(fabs(found[i] - expected[i]) < 1e-3);
}

#define EXPECT(rule, count, rewards, expected)                                                     \
    expect_advantages((const double[MOST])rewards, (const double[MOST])expected, count, rule)
#define LIST(...)                                                                                  \
    { __VA_ARGS__ }

static const struct advantage_rule usual = {0};

static void they_are_those_of_nemo_rl(void **state) {
    (void)state;
    EXPECT(usual, 4, LIST(1, 0, 0, 0), LIST(1, -0.577, -0.577, -0.577));
    EXPECT(usual, 4, LIST(1, 1, 0, 0), LIST(1.155, 1.155, -1.155, -1.155));
    EXPECT(usual, 1, LIST(5), LIST(0));
    EXPECT(usual, 2, LIST(0, 1), LIST(-1, 1));
    double rewards[MOST] = {[7] = 1}, found[MOST];
    find_advantages(found, rewards, MOST, usual);
    assert_true(found[7] == 1);
    rewards[2] = 1;
    find_advantages(found, rewards, MOST, usual);
    assert_true(fabs(found[2] - 3.615) < 1e-3 && found[7] == found[2]);
}

static void the_other_rules(void **state) {
    (void)state;
    EXPECT(((struct advantage_rule){.counts_itself = true}), 4, LIST(1, 0, 0, 0),
           LIST(1.5, -0.5, -0.5, -0.5));
    EXPECT(((struct advantage_rule){.unscaled = true}), 3, LIST(30, 0, 6), LIST(27, -18, -9));
}

static void rounding_makes_no_deviation_of_equal_rewards(void **state) {
    (void)state;
    for (size_t odd = 0; odd <= 7; odd++) {
        double rewards[8] = {0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1}, found[7];
        rewards[odd] = 0.8;
        find_advantages(found, rewards, 7, usual);
        assert_true(odd == 7 ? found[0] == 0 && found[6] == 0 : fabs(found[odd] - 0.7) < 1e-12);
    }
}

static void nearly_equal_rewards_stay_bounded(void **state) {
    (void)state;
    EXPECT(usual, 4, LIST(1, 0, 1e-9, 0), LIST(2, -0.577, -0.577, -0.577));
    for (uint64_t trial = 0; trial < 2000; trial++) {
        size_t count = 2 + trial % (MOST - 1);
        double rewards[MOST], found[MOST];
        for (size_t i = 0; i < count; i++)
            rewards[i] =
                1 + ldexp(random_uniform(0, trial, i), (int)(random_bits(1, trial, i) % 90) - 55);
        find_advantages(found, rewards, count, (struct advantage_rule){.counts_itself = trial % 2});
        for (size_t i = 0; i < count; i++)
            assert_true(fabs(found[i]) <= sqrt((double)count));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(they_are_those_of_nemo_rl),
        cmocka_unit_test(the_other_rules),
        cmocka_unit_test(rounding_makes_no_deviation_of_equal_rewards),
        cmocka_unit_test(nearly_equal_rewards_stay_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
