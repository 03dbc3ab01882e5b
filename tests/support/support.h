/* What every C test needs: cmocka, checks on a status, and a scratch folder. */
#ifndef PARE_TESTS_SUPPORT_H
#define PARE_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* the library has a macro of this name */

#include "base/error.h"

#define assert_ok(call) check_status((call), PARE_OK, "", __FILE__, __LINE__)

/* The call fails with `status`, and its message contains `words`. */
#define assert_fails(call, status, words) check_status((call), status, words, __FILE__, __LINE__)

void check_status(pare_status actual, pare_status expected, const char *words, const char *file,
                  int line);

/* A test that runs in an empty working folder, removed afterwards. */
#define test_in_folder(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

int enter_folder(void **state);
int leave_folder(void **state);

/* Creates or replaces a file. */
void write_bytes(const char *path, const void *data, size_t size);
void write_text(const char *path, const char *text);

#endif
