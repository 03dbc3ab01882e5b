#include "support/support.h"

#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "base/size.h"
#include "text/sequence_packing.h"

/* `expected` has the lengths, with a bar after each pack. */
static void expect_packs(enum packing_algorithm algorithm, const size_t *lengths, size_t count,
                         const char *expected) {
    struct packs packs = {0};
    char text[256] = "";
    assert_int_equal(
        pack_sequences(&packs, lengths, count, &(struct packing_rule){algorithm, 60, {1, 1}, 0}),
        PARE_OK);
    for (size_t pack = 0; pack < packs.count; pack++)
        for (size_t i = pack_start(&packs, pack); i < packs.ends[pack]; i++)
            snprintf(text + strlen(text), sizeof text - strlen(text), "%zu%s",
                     lengths[packs.items[i]], i + 1 == packs.ends[pack] ? "|" : " ");
    assert_string_equal(text, expected);
    packs_free(&packs);
}

static void each_algorithm_by_hand(void **state) {
    (void)state;
    static const size_t lengths[] = {12, 35, 29, 3, 40, 11, 22, 19, 31, 13, 23, 9};
    expect_packs(PACK_CONCATENATIVE, lengths, COUNT_OF(lengths),
                 "12 35|29 3|40 11|22 19|31 13|23 9|");
    expect_packs(PACK_FIRST_FIT_DECREASING, lengths, COUNT_OF(lengths),
                 "40 19|35 23|31 29|22 13 12 11|9 3|");
    /* Two small ones go with the last large one that has room, where first fit would add the 20. */
    static const size_t smalls[] = {33, 32, 20, 11, 12, 14, 16, 2};
    expect_packs(PACK_FIRST_FIT_DECREASING, smalls, COUNT_OF(smalls), "33 20 2|32 16 12|14 11|");
    expect_packs(PACK_MODIFIED_FIRST_FIT_DECREASING, smalls, COUNT_OF(smalls),
                 "33 12 14|32 11 16|20 2|");
    /* The largest medium that fits, then the largest of the rest; leftovers take the emptiest. */
    static const size_t mediums[] = {36, 30, 25, 24, 22, 21, 7, 5};
    expect_packs(PACK_MODIFIED_FIRST_FIT_DECREASING, mediums, COUNT_OF(mediums),
                 "36 24|30 25|22 21 7 5|");
}

static void every_sequence_is_packed_once_within_the_capacity(void **state) {
    (void)state;
    struct packs packs = {0};
    for (uint64_t trial = 0; trial < 400; trial++) {
        struct packing_rule rule = {
            (enum packing_algorithm)(trial % 4), 120, {1 + trial % 5, 120}, trial};
        size_t lengths[40], count = trial % 41, seen[40] = {0}, slack = 0;
        for (size_t i = 0; i < count; i++)
            lengths[i] = 1 + random_bits(0, trial, i) % (trial % 3 ? 120 : 45);
        assert_int_equal(pack_sequences(&packs, lengths, count, &rule), PARE_OK);
        for (size_t pack = 0; pack < packs.count; pack++) {
            size_t used = 0;
            for (size_t i = pack_start(&packs, pack); i < packs.ends[pack]; i++) {
                used += round_up(lengths[packs.items[i]], rule.multiples.sequence);
                seen[packs.items[i]]++;
            }
            assert_in_range(used, 1, rule.capacity);
            slack += 2 * used <= rule.capacity;
        }
        for (size_t i = 0; i < count; i++)
            assert_int_equal(seen[i], 1);
        assert_true(slack <= 1 || rule.algorithm == PACK_CONCATENATIVE);
    }
    packs_free(&packs);
}

static void a_shuffle_follows_its_seed(void **state) {
    (void)state;
    static const size_t lengths[] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
    struct packs packs[3] = {0};
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(
            pack_sequences(&packs[i], lengths, 9,
                           &(struct packing_rule){PACK_FIRST_FIT_SHUFFLE, 60, {1, 1}, i / 2}),
            PARE_OK);
    assert_memory_equal(packs[0].items, packs[1].items, sizeof lengths);
    assert_memory_not_equal(packs[0].items, packs[2].items, sizeof lengths);
    for (size_t i = 0; i < 3; i++)
        packs_free(&packs[i]);
}

static void padding_counts_against_the_capacity(void **state) {
    (void)state;
    struct packs packs = {0};
    assert_int_equal(pack_sequences(&packs, (size_t[]){57}, 1,
                                    &(struct packing_rule){.capacity = 60, .multiples = {8, 8}}),
                     PARE_BAD_INPUT);
}

static void multiples_are_common_ones(void **state) {
    (void)state;
    static const struct {
        struct pad_demands demands;
        struct pad_multiples expected;
    } cases[] = {
        {{0, 0, 0, 0}, {1, 1}},   {{0, 128, 2, 2}, {8, 1024}}, {{24, 16, 1, 1}, {24, 48}},
        {{0, 16, 1, 3}, {6, 96}}, {{10, 32, 3, 1}, {30, 480}}, {{256, 128, 1, 1}, {256, 256}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(pad_multiples(cases[i].demands).sequence, cases[i].expected.sequence);
        assert_int_equal(pad_multiples(cases[i].demands).pack, cases[i].expected.pack);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_algorithm_by_hand),
        cmocka_unit_test(every_sequence_is_packed_once_within_the_capacity),
        cmocka_unit_test(a_shuffle_follows_its_seed),
        cmocka_unit_test(padding_counts_against_the_capacity),
        cmocka_unit_test(multiples_are_common_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
