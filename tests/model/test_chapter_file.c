#include <string.h>

#include "base/file.h"
#include "model/chapter_file.h"
#include "support/support.h"

#define IDENTITY 0x1122334455667788U

/* Version 1: a chat of 5, 6 and the target 7, and a document of 8 and 9. */
static const uint8_t stored[] = {
    'p',  'a',  'r',  'e',  't',  'e',  'x',  't',  1,    0,    0,    0,    1,
    0,    0,    0,    0x88, 0x77, 0x66, 0x55, 0x44, 0x33, 0x22, 0x11, 0x69, 0x3F,
    0xFC, 0x1C, 0xF8, 0x96, 0x2E, 0x7E, 5,    0,    0,    0x40, 6,    0,    0,
    0,    7,    0,    0,    0x80, 8,    0,    0,    0x40, 9,    0,    0,    0x80,
};

static void the_first_version_is_read_and_written(void **state) {
    (void)state;
    struct chapter chapter = {0};
    write_bytes("stored", stored, sizeof stored);
    assert_ok(chapter_load(&chapter, "stored", IDENTITY, 10));
    assert_int_equal(chapter.chats, 1);
    assert_int_equal(chapter.texts.rows.count, 2);
    assert_memory_equal(chapter.texts.rows.ends, ((size_t[]){3, 5}), 2 * sizeof(size_t));
    assert_memory_equal(chapter.texts.rows.tokens.ids, ((int32_t[]){5, 6, 7, 8, 9}), 20);
    assert_memory_equal(chapter.texts.is_target, ((bool[]){0, 0, 1, 0, 1}), 5);

    struct mapping again;
    assert_ok(chapter_save(&chapter, "again", IDENTITY));
    assert_ok(mapping_open(&again, "again"));
    assert_int_equal(again.size, sizeof stored);
    assert_memory_equal(again.data, stored, sizeof stored);
    mapping_close(&again);
    sequences_free(&chapter.texts);
}

static void assert_unused(const uint8_t *bytes, size_t size, uint64_t identity, size_t vocabulary) {
    struct chapter chapter = {0};
    write_bytes("stored", bytes, size);
    assert_ok(chapter_load(&chapter, "stored", identity, vocabulary));
    assert_int_equal(chapter.texts.rows.count, 0);
    sequences_free(&chapter.texts);
}

static void a_damaged_or_foreign_chapter_is_not_used(void **state) {
    (void)state;
    assert_unused(stored, sizeof stored, IDENTITY + 1, 10);
    assert_unused(stored, sizeof stored, IDENTITY, 9);
    for (size_t at = 0; at < sizeof stored; at++) {
        uint8_t damaged[sizeof stored];
        memcpy(damaged, stored, sizeof stored);
        damaged[at] ^= 1;
        assert_unused(damaged, sizeof damaged, IDENTITY, 10);
        assert_unused(stored, at, IDENTITY, 10);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(the_first_version_is_read_and_written),
        test_in_folder(a_damaged_or_foreign_chapter_is_not_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
