#include "support/support.h"

#include <unistd.h>

#include "store/folder.h"
#include "store/workplace.h"

static pare_status bind(struct workplace *workplace, const char *part, const char *identity) {
    json_t *object = json_loads(identity, 0, NULL);
    assert_non_null(object);
    pare_status status = workplace_bind(workplace, part, object);
    json_decref(object);
    return status;
}

/* Opens, binds one part and closes. */
static pare_status visit(const char *part, const char *identity, bool restart) {
    struct workplace *workplace;
    TRY(workplace_open(&workplace, "out", restart, NULL));
    pare_status status = bind(workplace, part, identity);
    workplace_close(workplace);
    return status;
}

#define OPTIONS "{\"steps\": 100, \"lr\": 1e-5}"

static void leave_progress(void) {
    struct workplace *workplace;
    assert_ok(workplace_open(&workplace, "out/", false, NULL));
    assert_ok(bind(workplace, "options", OPTIONS));
    assert_ok(bind(workplace, "data", "{\"rows\": \"ab\"}"));
    assert_int_equal(mkdir("out.partial/state-5", 0777), 0);
    write_text("out.partial/state-5/weights", "");
    workplace_close(workplace);
}

static bool has_progress(void) {
    return path_is_file("out.partial/state-5/weights");
}

static void the_same_job_finds_its_progress_and_another_is_refused_by_name(void **state) {
    (void)state;
    leave_progress();
    assert_fails(visit("options", "{\"steps\": 200, \"lr\": 1e-5}", false), PARE_BAD_INPUT,
                 "steps was 100, and is now 200");
    assert_fails(visit("options", "{\"steps\": 100}", false), PARE_BAD_INPUT,
                 "lr was 1e-5, and is now not set");
    assert_fails(visit("logits", "{}", false), PARE_BAD_INPUT, "another command");
    assert_ok(visit("options", OPTIONS, false));
    assert_ok(visit("options", OPTIONS, true));
    assert_true(has_progress());
}

static void a_restart_at_a_later_part_keeps_the_earlier_ones(void **state) {
    (void)state;
    leave_progress();
    struct workplace *workplace;
    assert_ok(workplace_open(&workplace, "out", true, NULL));
    assert_ok(bind(workplace, "options", OPTIONS));
    assert_ok(bind(workplace, "data", "{\"rows\": \"cd\"}"));
    assert_false(has_progress());
    write_text("out.partial/more", "");
    workplace_close(workplace);
    assert_fails(visit("options", "{}", false), PARE_BAD_INPUT, "steps was 100");
}

static void nothing_is_left_without_progress_or_after_the_end(void **state) {
    (void)state;
    struct workplace *workplace;
    assert_ok(workplace_open(&workplace, "new/deep/out", false, NULL));
    assert_ok(bind(workplace, "options", OPTIONS));
    workplace_close(workplace);
    assert_false(path_is_folder("new"));

    leave_progress();
    assert_ok(workplace_open(&workplace, "out", false, NULL));
    assert_ok(workplace_remove(workplace));
    workplace_close(workplace);
    assert_false(path_is_folder("out.partial"));
}

static void what_a_kill_during_removal_leaves_is_no_progress(void **state) {
    (void)state;
    leave_progress();
    assert_int_equal(unlink("out.partial/job.json"), 0);
    assert_ok(visit("options", "{}", false));
    assert_false(path_is_folder("out.partial"));
}

static void a_damaged_job_file_needs_a_restart(void **state) {
    (void)state;
    leave_progress();
    write_text("out.partial/job.json", "{\"version\": 2}");
    assert_fails(visit("options", OPTIONS, false), PARE_BAD_INPUT, "job.json is damaged");
    assert_true(has_progress());
    assert_ok(visit("options", OPTIONS, true));
    assert_false(has_progress());
}

static void what_pare_did_not_make_is_left_alone(void **state) {
    (void)state;
    assert_int_equal(mkdir("out.partial", 0777), 0);
    write_text("out.partial/job.json", "{}");
    assert_fails(visit("options", "{}", true), PARE_BAD_INPUT, "pare did not make it");
    assert_true(path_is_file("out.partial/job.json"));
    assert_false(path_is_file("out.partial/pare.lock"));

    assert_ok(folder_remove("out.partial"));
    assert_int_equal(mkdir("elsewhere", 0777), 0);
    assert_int_equal(symlink("elsewhere", "out.partial"), 0);
    assert_fails(visit("options", "{}", true), PARE_BAD_INPUT, "pare did not make it");
    assert_int_equal(rmdir("elsewhere"), 0);
}

static void one_run_holds_it_and_no_input_lies_in_it(void **state) {
    (void)state;
    leave_progress();
    struct workplace *workplace;
    assert_ok(workplace_open(&workplace, "out", false, NULL));
    assert_fails(visit("options", "{}", true), PARE_IO_ERROR, "another run");
    const char *inputs[] = {NULL, ".", "out.partial/state-5"};
    assert_ok(workplace_check_inputs("out", inputs, 2));
    assert_fails(workplace_check_inputs("out", inputs, 3), PARE_BAD_INPUT, "holds the input");
    workplace_close(workplace);
    assert_true(has_progress());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(the_same_job_finds_its_progress_and_another_is_refused_by_name),
        test_in_folder(a_restart_at_a_later_part_keeps_the_earlier_ones),
        test_in_folder(nothing_is_left_without_progress_or_after_the_end),
        test_in_folder(what_a_kill_during_removal_leaves_is_no_progress),
        test_in_folder(a_damaged_job_file_needs_a_restart),
        test_in_folder(what_pare_did_not_make_is_left_alone),
        test_in_folder(one_run_holds_it_and_no_input_lies_in_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
