#include "support/support.h"

#include <math.h>

#include "base/random.h"
#include "rl/advantage.h"

#define MOST 16

static void expect_advantages(struct advantage_rule rule, size_t count, const double *rewards,
                              const double *expected) {
    double found[MOST];
    find_advantages(found, rewards, count, rule);
    for (size_t i = 0; i < count; i++)
        assert_true(fabs(found[i] - expected[i]) < 1e-3);
}

#define LIST(...) ((const double[]){__VA_ARGS__})

static const struct advantage_rule usual = {0};

static void they_are_those_of_nemo_rl(void **state) {
    (void)state;
    expect_advantages(usual, 4, LIST(1, 0, 0, 0), LIST(1, -0.577, -0.577, -0.577));
    expect_advantages(usual, 4, LIST(1, 1, 0, 0), LIST(1.155, 1.155, -1.155, -1.155));
    expect_advantages(usual, 1, LIST(5), LIST(0));
    expect_advantages(usual, 2, LIST(0, 1), LIST(-1, 1));
    double rewards[MOST] = {[7] = 1}, found[MOST];
    find_advantages(found, rewards, MOST, usual);
    assert_true(found[7] == 1);
    rewards[2] = 1;
    find_advantages(found, rewards, MOST, usual);
    assert_true(fabs(found[2] - 3.615) < 1e-3 && found[7] == found[2]);
}

static void the_other_rules(void **state) {
    (void)state;
    expect_advantages(((struct advantage_rule){.counts_itself = true}), 4, LIST(1, 0, 0, 0),
                      LIST(1.5, -0.5, -0.5, -0.5));
    expect_advantages(((struct advantage_rule){.unscaled = true}), 3, LIST(30, 0, 6),
                      LIST(27, -18, -9));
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
    expect_advantages(usual, 4, LIST(1, 0, 1e-9, 0), LIST(2, -0.577, -0.577, -0.577));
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
