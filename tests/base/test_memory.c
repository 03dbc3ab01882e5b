#include "support/support.h"

#include <string.h>
#include <unistd.h>

#include "base/memory.h"

static void absurd_requests_fail_with_a_message(void **state) {
    (void)state;
    struct arena arena = {0};
    uint64_t *items;
    const size_t wraps_to_8_bytes = ((size_t)1 << 61) + 1;
    assert_fails(ALLOC(items, wraps_to_8_bytes), PARE_NO_MEMORY, "out of memory");
    assert_fails(ARENA_ALLOC(&arena, items, wraps_to_8_bytes), PARE_NO_MEMORY, "out of memory");
    assert_null(mem_alloc_aligned(wraps_to_8_bytes, 8));
    assert_null(arena_alloc(&arena, SIZE_MAX, 1));
    assert_null(mem_alloc((size_t)1 << 50, 1));
}

static void nothing_is_a_valid_amount(void **state) {
    (void)state;
    void *plain = mem_alloc(0, 8), *aligned = mem_alloc_aligned(0, 8);
    assert_true(plain && aligned);
    mem_free(plain);
    mem_free(aligned);
}

static void aligned_memory_starts_a_line_or_a_huge_page(void **state) {
    (void)state;
    void *small = mem_alloc_aligned(3, 5), *large = mem_alloc_aligned(2, MIB);
    assert_true(small && (uintptr_t)small % 64 == 0);
    assert_true(large && (uintptr_t)large % (2 * MIB) == 0);
    mem_free(small);
    mem_free(large);
}

static void a_growing_array_keeps_its_items(void **state) {
    (void)state;
    size_t *items = NULL, capacity = 0, growths = 0;
    for (size_t i = 0; i < 1000; i++) {
        growths += i == capacity;
        assert_ok(mem_reserve(&items, &capacity, i + 1, sizeof *items));
        items[i] = i * i;
    }
    assert_in_range(growths, 1, 10);
    size_t before = capacity;
    assert_fails(RESERVE(items, capacity, SIZE_MAX / 2), PARE_NO_MEMORY, "out of memory");
    assert_int_equal(capacity, before);
    for (size_t i = 0; i < 1000; i++)
        assert_int_equal(items[i], i * i);
    mem_free(items);
}

static void an_arena_gives_zeroed_aligned_memory_and_can_be_reused(void **state) {
    (void)state;
    static const char zeros[100];
    struct arena arena = {0};
    for (int round = 0; round < 2; round++) {
        char *text = arena_printf(&arena, "%s-%03d", "shard", round);
        for (size_t size = 1; size < sizeof zeros; size += 7) {
            void *bytes = arena_alloc(&arena, size, 1);
            assert_int_equal((uintptr_t)bytes % _Alignof(max_align_t), 0);
            assert_memory_equal(bytes, zeros, size);
            memset(bytes, 0xFF, size);
        }
        assert_string_equal(text, round ? "shard-001" : "shard-000");
        arena_free(&arena);
    }
}

static void available_memory_is_part_of_the_machine(void **state) {
    (void)state;
    assert_in_range(mem_available(), MIB, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

static void size_arithmetic_holds_at_the_limits(void **state) {
    (void)state;
    size_t result;
    assert_true(size_multiply(&result, SIZE_MAX / 3, 3) && result == SIZE_MAX);
    assert_false(size_multiply(&result, SIZE_MAX / 3 + 1, 3));
    assert_true(size_add(&result, SIZE_MAX - 1, 1) && result == SIZE_MAX);
    assert_false(size_add(&result, SIZE_MAX, 1));
    assert_int_equal(divide_up(SIZE_MAX, 2), SIZE_MAX / 2 + 1);
    assert_int_equal(round_up(0, 16), 0);
    assert_int_equal(round_up(16, 16), 16);
    assert_int_equal(round_up(17, 16), 32);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(absurd_requests_fail_with_a_message),
        cmocka_unit_test(nothing_is_a_valid_amount),
        cmocka_unit_test(aligned_memory_starts_a_line_or_a_huge_page),
        cmocka_unit_test(a_growing_array_keeps_its_items),
        cmocka_unit_test(an_arena_gives_zeroed_aligned_memory_and_can_be_reused),
        cmocka_unit_test(available_memory_is_part_of_the_machine),
        cmocka_unit_test(size_arithmetic_holds_at_the_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
