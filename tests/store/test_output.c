#include "support/support.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/size.h"
#include "store/folder.h"
#include "store/output.h"

/* These three stand in for libc's, to play other file systems and a kill at a chosen moment. */
static struct faults {
    bool no_exchange, no_locks;
    int failing_rename, fatal_rename; /* counted from 1 */
} faults;

int renameat2(int oldfd, const char *old, int newfd, const char *new, unsigned flags) {
    errno = EINVAL;
    return flags && faults.no_exchange ? -1
                                       : (int)syscall(SYS_renameat2, oldfd, old, newfd, new, flags);
}

int rename(const char *old, const char *new) {
    if (--faults.fatal_rename == 0)
        raise(SIGKILL);
    errno = EIO;
    return --faults.failing_rename == 0 ? -1 : renameat(AT_FDCWD, old, AT_FDCWD, new);
}

int flock(int fd, int operation) {
    errno = ENOSYS;
    return faults.no_locks ? -1 : (int)syscall(SYS_flock, fd, operation);
}

static int set_up(void **state) {
    faults = (struct faults){0};
    return enter_folder(state);
}

static void touch(const char *folder, const char *name) {
    char path[PATH_MAX];
    assert_ok(path_join(path, folder, name));
    assert_ok(folder_make_parents(path));
    write_text(path, "");
}

/* A model folder, told from others by the file `mark`. */
static void make_model(const char *folder, const char *mark) {
    touch(folder, "config.json");
    touch(folder, "model.safetensors");
    touch(folder, mark);
}

static void make_link(const char *link, const char *target) {
    assert_ok(folder_make_parents(link));
    assert_int_equal(symlink(target, link), 0);
}

static pare_status count_entry(void *count, const char *path, const char *name,
                               const struct stat *info) {
    (void)path, (void)name, (void)info;
    ++*(int *)count;
    return PARE_OK;
}

static int entries(const char *folder) {
    int count = 0;
    assert_ok(folder_visit(folder, count_entry, &count));
    return count;
}

static pare_status begin(struct output **output, const char *path, bool overwrite) {
    return output_begin(output, &(struct output_request){.path = path, .overwrite = overwrite});
}

/* A whole run that writes a model marked "new". */
static pare_status run(const char *path, bool overwrite, const char *input) {
    const char *inputs[] = {NULL, input};
    struct output *output;
    TRY(output_begin(&output, &(struct output_request){path, overwrite, inputs, 2, 1}));
    make_model(output_folder(output), "new");
    pare_status status = output_publish(output);
    output_close(output);
    return status;
}

static void an_output_appears_only_when_published(void **state) {
    (void)state;
    struct output *output;
    mode_t usual = umask(027);
    assert_ok(begin(&output, "a/b/out/", false));
    umask(usual);
    make_model(output_folder(output), "pare/manifest.json");
    assert_false(path_is_folder("a/b/out"));
    assert_ok(output_publish(output));
    output_close(output);
    assert_true(path_is_file("a/b/out/pare/manifest.json"));
    assert_int_equal(entries("a/b"), 1);
    struct stat info;
    assert_int_equal(stat("a/b/out", &info), 0);
    assert_int_equal(info.st_mode & 0777, 0750);
}

static void an_abandoned_output_leaves_nothing_and_keeps_the_error(void **state) {
    (void)state;
    struct output *output;
    assert_int_equal(mkdir("a", 0777), 0);
    assert_ok(begin(&output, "a/b/c/out", false));
    make_model(output_folder(output), "pare/manifest.json");
    error_set("the cause");
    output_close(output);
    assert_string_equal(pare_error_message(), "the cause");
    assert_int_equal(entries("a"), 0);
}

static void only_an_empty_folder_is_taken_without_overwrite(void **state) {
    (void)state;
    make_model("out", "old");
    assert_fails(run("out", false, NULL), PARE_BAD_INPUT, "--overwrite");
    assert_true(path_is_file("out/old"));
    assert_int_equal(mkdir("empty", 0777), 0);
    assert_ok(run("empty", false, NULL));
    assert_true(path_is_file("empty/new"));
    assert_int_equal(entries("."), 2);
}

static void overwrite_replaces_all_and_follows_no_link_inside(void **state) {
    (void)state;
    touch("precious", "file");
    for (int exchange = 0; exchange < 2; exchange++) {
        faults.no_exchange = !exchange;
        make_model("out", "model-00001-of-00002.safetensors");
        make_link("out/link", "../precious");
        assert_ok(run("out", true, NULL));
        assert_true(path_is_file("out/new") && path_is_file("precious/file"));
        assert_int_equal(entries("out"), 3);
        assert_int_equal(entries("."), 2);
    }
}

static void overwrite_deletes_only_a_model(void **state) {
    (void)state;
    touch("project", "config.json");
    touch("project", "main.c");
    touch("loose", "lora.safetensors");
    make_model("clone", ".git/HEAD");
    make_model("nest", "fp8/config.json");
    assert_fails(run("project", true, NULL), PARE_BAD_INPUT, "does not look like a model");
    assert_fails(run("loose", true, NULL), PARE_BAD_INPUT, "does not look like a model");
    assert_fails(run("clone", true, NULL), PARE_BAD_INPUT, "holds the folder .git");
    assert_fails(run("nest", true, NULL), PARE_BAD_INPUT, "holds the folder fp8");
    assert_fails(run("project/main.c", true, NULL), PARE_BAD_INPUT, "not a folder");
    assert_fails(run("project/main.c/out", true, NULL), PARE_IO_ERROR, "Not a directory");
    assert_int_equal(entries("project") + entries("clone") + entries("."), 2 + 3 + 4);
}

static void overwrite_also_replaces_an_adapter_or_a_logit_cache(void **state) {
    (void)state;
    touch("adapter", "adapter_config.json");
    touch("adapter", "adapter_model.safetensors");
    touch("adapter", "pare/latents/model.safetensors");
    touch("cache", "logit_cache.json");
    assert_ok(run("adapter", true, NULL));
    assert_ok(run("cache", true, NULL));
    assert_true(path_is_file("adapter/new") && !path_is_folder("adapter/pare"));
    assert_true(path_is_file("cache/new") && !path_is_file("cache/logit_cache.json"));
}

static void places_that_cannot_take_an_output(void **state) {
    (void)state;
    make_model(".", "old");
    make_link("broken", "unmounted/disk");
    make_link("loop", "loop");
    assert_fails(run("", true, NULL), PARE_BAD_OPTION, "no name");
    assert_fails(run(".", true, NULL), PARE_BAD_INPUT, "working folder");
    assert_fails(run("broken/out", true, NULL), PARE_IO_ERROR, "broken link");
    assert_fails(run("loop", true, NULL), PARE_IO_ERROR, "broken link");
    assert_int_equal(entries("."), 5);
}

static void an_input_is_never_replaced(void **state) {
    (void)state;
    make_model("out", "pare/data.jsonl");
    touch("elsewhere", "file");
    make_link("alias", "out");
    make_link("out/relay", "../elsewhere/file");
    make_link("snapshot/model.safetensors", "../out/model.safetensors");
    make_link("chain/shards/a.safetensors", "../../alias/relay");
    const char *cases[][2] = {
        {"out", "out"},      {"./elsewhere/../out/", "out/."},
        {"alias", "out"},    {"out", "alias"},
        {"out", "out/pare"}, {"out", "alias/pare/data.jsonl"},
        {"out", "snapshot"}, {"out", "out/relay"},
        {"out", "chain"},    {"absent/../out", "out"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(run(cases[i][0], true, cases[i][1]), PARE_BAD_INPUT, "the input");
    assert_false(path_is_file("out/new"));
    assert_ok(run("out", true, "out/../elsewhere"));
}

static void an_output_may_lie_beside_or_inside_an_input(void **state) {
    (void)state;
    make_model("model", "old");
    assert_ok(run("model-fp8", false, "model"));
    assert_ok(run("model/fp8", false, "model"));
    make_link("model/latest", "fp8");
    assert_ok(run("model/fp8", true, "model"));
    assert_true(path_is_file("model/old") && path_is_file("model/latest/new"));
}

static void an_output_that_is_a_link_goes_where_it_points(void **state) {
    (void)state;
    make_model("disk/real", "old");
    make_link("out", "disk/real");
    assert_ok(run("out", true, NULL));
    assert_true(path_is_file("disk/real/new") && path_is_file("out/new"));
}

static void too_little_space_is_refused_at_the_start(void **state) {
    (void)state;
    struct output *output;
    struct output_request request = {.path = "a/out", .bytes = UINT64_MAX};
    assert_fails(output_begin(&output, &request), PARE_IO_ERROR, "not enough free space");
    assert_null(output);
    assert_int_equal(entries("."), 0);
}

static void a_second_run_is_refused_and_harms_nothing(void **state) {
    (void)state;
    for (int locks = 0; locks < 2; locks++) {
        faults.no_locks = !locks;
        struct output *first;
        assert_ok(begin(&first, "out", true));
        make_model(output_folder(first), "first");
        assert_fails(run("./out/", true, NULL), PARE_IO_ERROR, "another run");
        assert_ok(run("other", true, NULL));
        assert_ok(output_publish(first));
        output_close(first);
        assert_true(path_is_file("out/first"));
        assert_int_equal(entries("."), 2);
    }
}

static void what_appears_during_a_run_is_not_replaced(void **state) {
    (void)state;
    for (int overwrite = 0; overwrite < 2; overwrite++) {
        struct output *output;
        assert_ok(begin(&output, "out", overwrite));
        touch("out", "thesis.tex");
        assert_fails(output_publish(output), PARE_BAD_INPUT, "choose another output");
        output_close(output);
        assert_int_equal(unlink("out/thesis.tex"), 0);
    }
}

static void run_until_killed(struct faults child_faults, bool overwrite) {
    pid_t child = fork();
    if (child == 0) {
        faults = child_faults;
        _exit(run("out", overwrite, NULL));
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void the_next_run_clears_up_after_a_kill(void **state) {
    (void)state;
    run_until_killed((struct faults){.fatal_rename = 1}, false);
    assert_false(path_is_folder("out"));
    touch(".out.pare-partial/new", "stale");
    assert_ok(run("out", false, NULL));
    assert_int_equal(entries("out"), 3);
    assert_int_equal(entries("."), 1);
}

static void a_replacement_that_stops_halfway_is_undone(void **state) {
    (void)state;
    make_model("out", "old");
    faults = (struct faults){.no_exchange = true, .failing_rename = 2};
    assert_fails(run("out", true, NULL), PARE_IO_ERROR, "cannot replace");
    assert_true(path_is_file("out/old"));

    run_until_killed((struct faults){.no_exchange = true, .fatal_rename = 2}, true);
    assert_false(path_is_folder("out"));
    assert_fails(run("out", false, NULL), PARE_BAD_INPUT, "already exists");
    assert_true(path_is_file("out/old"));
    assert_int_equal(entries("."), 1);

    /* A script that makes the folder before each run. */
    run_until_killed((struct faults){.no_exchange = true, .fatal_rename = 2}, true);
    assert_int_equal(mkdir("out", 0777), 0);
    assert_fails(run("out", false, NULL), PARE_BAD_INPUT, "already exists");
    assert_true(path_is_file("out/old"));
}

static void a_link_in_place_of_the_staging_folder_is_not_followed(void **state) {
    (void)state;
    touch("precious", "new/file");
    make_link(".out.pare-partial", "precious");
    assert_fails(run("out", false, NULL), PARE_IO_ERROR, "in the way");
    assert_true(path_is_file("precious/new/file"));
}

static void of_racing_runs_exactly_one_wins(void **state) {
    (void)state;
    enum {
        RUNS = 6
    };
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < RUNS; i++)
            if (fork() == 0)
                _exit(run("out", false, NULL) == PARE_OK);
        int winners = 0;
        for (int status; wait(&status) > 0; winners += WEXITSTATUS(status))
            assert_true(WIFEXITED(status));
        assert_int_equal(winners, 1);
        assert_int_equal(entries("out"), 3);
        assert_int_equal(entries("."), 1);
        assert_ok(folder_remove("out"));
    }
}

#define output_test(test) cmocka_unit_test_setup_teardown(test, set_up, leave_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        output_test(an_output_appears_only_when_published),
        output_test(an_abandoned_output_leaves_nothing_and_keeps_the_error),
        output_test(only_an_empty_folder_is_taken_without_overwrite),
        output_test(overwrite_replaces_all_and_follows_no_link_inside),
        output_test(overwrite_deletes_only_a_model),
        output_test(overwrite_also_replaces_an_adapter_or_a_logit_cache),
        output_test(places_that_cannot_take_an_output),
        output_test(an_input_is_never_replaced),
        output_test(an_output_may_lie_beside_or_inside_an_input),
        output_test(an_output_that_is_a_link_goes_where_it_points),
        output_test(too_little_space_is_refused_at_the_start),
        output_test(a_second_run_is_refused_and_harms_nothing),
        output_test(what_appears_during_a_run_is_not_replaced),
        output_test(the_next_run_clears_up_after_a_kill),
        output_test(a_replacement_that_stops_halfway_is_undone),
        output_test(a_link_in_place_of_the_staging_folder_is_not_followed),
        output_test(of_racing_runs_exactly_one_wins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
