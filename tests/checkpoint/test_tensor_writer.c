/* The writer's contract. test_tensors.py compares its bytes with the reference library's. */
#include "support/support.h"

#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/file.h"
#include "checkpoint/tensor_writer.h"

static pare_status declare(struct tensor_writer *writer, const char *name, enum dtype dtype,
                           size_t elements) {
    return tensor_writer_declare(writer, &(struct tensor){name, dtype, 1, .shape = {elements}});
}

static void impossible_tensors_are_refused(void **state) {
    (void)state;
    struct tensor_writer *writer;
    assert_ok(tensor_writer_open(&writer, 100));
    assert_ok(declare(writer, "a", DTYPE_F32, 3));
    assert_fails(declare(writer, "a", DTYPE_U8, 1), PARE_BAD_INPUT, "a: it is declared twice");
    assert_fails(declare(writer, "__metadata__", DTYPE_U8, 1), PARE_BAD_INPUT, "this name");
    assert_fails(declare(writer, "\xff", DTYPE_U8, 1), PARE_BAD_INPUT, "this name");
    assert_fails(declare(writer, "b", DTYPE_F4, 3), PARE_BAD_INPUT, "whole bytes");
    assert_fails(declare(writer, "b", DTYPE_F32, SIZE_MAX / 4 + 1), PARE_BAD_INPUT, "overflows");
    assert_int_equal(tensor_writer_bytes(writer), 12);
    tensor_writer_close(writer);
}

static void a_tensor_takes_exactly_its_bytes(void **state) {
    (void)state;
    struct tensor_writer *writer;
    assert_ok(tensor_writer_open(&writer, 100));
    assert_ok(declare(writer, "a", DTYPE_U8, 4));
    assert_fails(tensor_writer_append(writer, "a", "1", 1), PARE_BAD_OPTION, "no place");
    assert_ok(tensor_writer_start(writer, "."));
    assert_fails(declare(writer, "b", DTYPE_U8, 1), PARE_BAD_OPTION, "already laid out");
    assert_fails(tensor_writer_append(writer, "b", "1", 1), PARE_BAD_OPTION, "b has no place");
    assert_ok(tensor_writer_append(writer, "a", "123", 3));
    assert_fails(tensor_writer_finish(writer), PARE_BAD_OPTION, "only 3 of its 4 bytes");
    assert_fails(tensor_writer_append(writer, "a", "45", 2), PARE_BAD_OPTION, "more than");
    assert_ok(tensor_writer_append(writer, "a", "4", 1));
    assert_ok(tensor_writer_finish(writer));
    tensor_writer_close(writer);

    struct tensor_set *set;
    struct stat info;
    assert_ok(tensor_set_open(&set, "."));
    assert_memory_equal(tensor_set_find(set, "a")->data, "1234", 4);
    assert_int_equal(tensor_set_find(set, "a")->elements, 4);
    assert_null(tensor_set_find(set, "b"));
    assert_int_equal(stat(tensor_set_find(set, "a")->file, &info), 0);
    assert_int_equal(tensor_set_file_bytes(set), info.st_size);
    tensor_set_close(set);
}

static void an_existing_file_is_not_replaced(void **state) {
    (void)state;
    write_text("model.safetensors", "precious");
    struct tensor_writer *writer;
    assert_ok(tensor_writer_open(&writer, 100));
    assert_fails(tensor_writer_start(writer, "."), PARE_IO_ERROR, "model.safetensors: File exists");
    tensor_writer_close(writer);
}

static void shards_may_outnumber_the_open_files_allowed(void **state) {
    (void)state;
    enum {
        SHARDS = 40
    };
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){SHARDS / 2, usual.rlim_max}), 0);
    char names[SHARDS][4] = {{0}};
    struct tensor_writer *writer;
    assert_ok(tensor_writer_open(&writer, 1));
    for (unsigned i = 0; i < SHARDS; i++) {
        snprintf(names[i], sizeof names[i], "%u", i);
        assert_ok(declare(writer, names[i], DTYPE_F32, 1));
    }
    assert_ok(tensor_writer_start(writer, "."));
    for (size_t i = SHARDS; i--;)
        assert_ok(tensor_writer_append(writer, names[i], names[i], 4));
    assert_ok(tensor_writer_finish(writer));
    tensor_writer_close(writer);

    struct tensor_set *set;
    assert_ok(tensor_set_open(&set, "."));
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    for (size_t i = 0; i < SHARDS; i++)
        assert_memory_equal(tensor_set_find(set, names[i])->data, names[i], 4);
    assert_string_equal(tensor_set_find(set, "9")->file, "./model-00010-of-00040.safetensors");
    tensor_set_close(set);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(impossible_tensors_are_refused),
        test_in_folder(a_tensor_takes_exactly_its_bytes),
        test_in_folder(an_existing_file_is_not_replaced),
        test_in_folder(shards_may_outnumber_the_open_files_allowed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
