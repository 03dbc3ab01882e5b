#include "support/support.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/size.h"

static void a_path_is_never_cut_short(void **state) {
    (void)state;
    char path[PATH_MAX];
    assert_ok(path_format(path, "%*s", PATH_MAX - 1, "x"));
    assert_int_equal(strlen(path), PATH_MAX - 1);
    assert_fails(path_format(path, "%*s", PATH_MAX, "x"), PARE_BAD_INPUT, "at most");
    assert_ok(path_join(path, "a%s", "b%n"));
    assert_string_equal(path, "a%s/b%n");
}

static void names_that_leave_their_folder_are_known(void **state) {
    (void)state;
    const char *inside[] = {"a", "a/b", "..a", "a..", "...", ".a/b.", "a b/é"};
    const char *outside[] = {"", "/a", "..", ".", "../a", "a/..", "a/../../b", "a//b", "a/", "./a"};
    for (size_t i = 0; i < COUNT_OF(inside); i++)
        assert_true(path_stays_inside(inside[i]));
    for (size_t i = 0; i < COUNT_OF(outside); i++)
        assert_false(path_stays_inside(outside[i]));
}

static void only_regular_files_are_mapped(void **state) {
    (void)state;
    write_text("empty", "");
    assert_int_equal(mkdir("folder", 0777) | mkfifo("pipe", 0666) | symlink("gone", "broken"), 0);
    struct mapping file;
    assert_fails(mapping_open(&file, "gone"), PARE_NOT_FOUND, "gone does not exist");
    assert_fails(mapping_open(&file, "broken"), PARE_NOT_FOUND, "broken is a link");
    assert_fails(mapping_open(&file, "folder"), PARE_BAD_INPUT, "folder is not a regular file");
    assert_fails(mapping_open(&file, "pipe"), PARE_BAD_INPUT, "pipe is not a regular file");
    assert_ok(mapping_open(&file, "empty"));
    assert_true(file.data && file.size == 0 && !mapping_begins_with(&file, "a"));
    mapping_close(&file);
    mapping_close(&file);
}

static void a_copy_is_a_new_file_even_of_a_link(void **state) {
    (void)state;
    write_bytes("source", "a\0b", 3);
    assert_int_equal(symlink("source", "link"), 0);
    assert_true(path_is_file("link") && !path_is_folder("link") && !path_is_file("."));
    assert_ok(file_copy("copy", "link"));
    assert_int_equal(unlink("source"), 0);
    struct mapping file;
    assert_ok(mapping_open(&file, "copy"));
    assert_int_equal(file.size, 3);
    assert_memory_equal(file.data, "a\0b", 3);
    mapping_close(&file);
}

static void writing_never_replaces_a_file_or_follows_a_link(void **state) {
    (void)state;
    write_text("kept", "old");
    assert_int_equal(symlink("elsewhere", "link"), 0);
    assert_fails(file_write("kept", "new", 3), PARE_IO_ERROR, "cannot create kept");
    assert_fails(file_write("link", "new", 3), PARE_IO_ERROR, "cannot create link");
    assert_false(path_is_file("elsewhere"));
}

static void offsets_reach_beyond_four_gigabytes(void **state) {
    (void)state;
    int fd;
    assert_ok(file_create(&fd, "sparse"));
    assert_ok(file_finish(fd, file_write_at(fd, "abcd", 4, 5 * GIB, "sparse"), "sparse"));
    fd = open("sparse", O_RDONLY);
    char bytes[4];
    assert_ok(file_read_at(fd, bytes, 4, 5 * GIB - 1, "sparse"));
    assert_memory_equal(bytes, "\0abc", 4);
    assert_fails(file_read_at(fd, bytes, 4, 5 * GIB + 1, "sparse"), PARE_IO_ERROR, "ends early");
    close(fd);
}

static void a_write_that_stops_halfway_fails(void **state) {
    (void)state;
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, usual.rlim_max}), 0);
    pare_status status = file_write("large", "12345678", 8);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_fails(status, PARE_IO_ERROR, "cannot write large");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_is_never_cut_short),
        cmocka_unit_test(names_that_leave_their_folder_are_known),
        test_in_folder(only_regular_files_are_mapped),
        test_in_folder(a_copy_is_a_new_file_even_of_a_link),
        test_in_folder(writing_never_replaces_a_file_or_follows_a_link),
        test_in_folder(offsets_reach_beyond_four_gigabytes),
        test_in_folder(a_write_that_stops_halfway_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
