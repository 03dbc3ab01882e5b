#include "support/support.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/report.h"
#include "base/utf8.h"

static void places_are_put_before_the_cause(void **state) {
    (void)state;
    pare_status status = error_within(fail(PARE_BAD_INPUT, "100%% wrong"), "line %d", 3);
    assert_int_equal(error_within(status, "%s", "a%s.json"), PARE_BAD_INPUT);
    assert_int_equal(error_within(PARE_OK, "unused"), PARE_OK);
    assert_string_equal(pare_error_message(), "a%s.json: line 3: 100% wrong");
}

static void a_message_may_quote_the_last_one(void **state) {
    (void)state;
    error_set("inner");
    errno = ENOSPC;
    assert_int_equal(fail_errno("(%s)", pare_error_message()), PARE_IO_ERROR);
    assert_string_equal(pare_error_message(), "(inner): No space left on device");
}

static void a_long_message_is_cut_to_valid_text(void **state) {
    (void)state;
    char name[6001] = "";
    for (size_t i = 0; i < 6000; i++)
        name[i] = "€"[i % 3];
    assert_int_equal(error_within(fail(PARE_BAD_INPUT, "cause"), "%s", name), PARE_BAD_INPUT);
    size_t length = strlen(pare_error_message());
    assert_in_range(length, 1000, 5999);
    assert_int_equal(utf8_valid_prefix(pare_error_message(), length), length);
}

static void *fail_elsewhere(void *unused) {
    error_set("theirs");
    return unused;
}

static void each_thread_has_its_own_message(void **state) {
    (void)state;
    error_set("ours");
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, fail_elsewhere, NULL), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_string_equal(pare_error_message(), "ours");
}

static void names_cannot_steer_a_terminal(void **state) {
    (void)state;
    error_set("%s", "a\nb\x1b[2J\x7f \xc2\x9bJ \xff é\xc2\xa0😀");
    assert_string_equal(pare_error_message(), "a?b?[2J? ?"
                                              "?J ? é\xc2\xa0😀");
}

static void invalid_utf8_is_found_at_any_offset(void **state) {
    (void)state;
    const char *faults[] = {"\x80",         "\xc0\xaf",         "\xe0\x80\xaf",
                            "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"};
    for (size_t fault = 0; fault < sizeof faults / sizeof *faults; fault++)
        for (int before = 0; before < 20; before++)
            for (int after = 0; after < 10; after += 9) {
                char text[64];
                int size =
                    snprintf(text, sizeof text, "é%*s%s%*s", before, "", faults[fault], after, "");
                assert_int_equal(utf8_valid_prefix(text, (size_t)size), 2 + before);
            }
    const char valid[] = "a\0\xf4\x8f\xbf\xbf\xef\xbf\xbf";
    assert_int_equal(utf8_valid_prefix(valid, sizeof valid), sizeof valid);
}

static void keep_message(void *kept, pare_severity severity, const char *text) {
    snprintf(kept, 64, "%s %s", severity == PARE_WARNING ? "warning" : "note", text);
}

static bool stop_at_the_end(void *user, const pare_progress *progress) {
    (void)user;
    return progress->done < progress->total;
}

static void a_reporter_hears_and_may_cancel(void **state) {
    (void)state;
    char kept[64] = "";
    pare_reporter reporter = {stop_at_the_end, keep_message, kept};
    report(&reporter, PARE_WARNING, "%d\nrows", 7);
    assert_string_equal(kept, "warning 7?rows");
    assert_ok(report_progress(&reporter, "reading", "rows", 1, 2));
    assert_fails(report_progress(&reporter, "reading", "rows", 2, 2), PARE_CANCELLED, "reading");

    report(NULL, PARE_NOTE, "unheard");
    report(&(pare_reporter){0}, PARE_NOTE, "unheard");
    assert_ok(report_progress(NULL, "reading", "rows", 2, 2));
    assert_ok(report_progress(&(pare_reporter){0}, "reading", "rows", 2, 2));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(places_are_put_before_the_cause),
        cmocka_unit_test(a_message_may_quote_the_last_one),
        cmocka_unit_test(a_long_message_is_cut_to_valid_text),
        cmocka_unit_test(each_thread_has_its_own_message),
        cmocka_unit_test(names_cannot_steer_a_terminal),
        cmocka_unit_test(invalid_utf8_is_found_at_any_offset),
        cmocka_unit_test(a_reporter_hears_and_may_cancel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
