/* Failures travel as a status; their message waits in thread-local storage.
 * A message is one line: what went wrong, where, and how to mend it. */
#ifndef PARE_BASE_ERROR_H
#define PARE_BASE_ERROR_H

#include "pare/status.h"

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

PRINTF_LIKE(1) void error_set(const char *format, ...);
PRINTF_LIKE(1) void error_set_with_errno(const char *format, ...);

/* return fail(PARE_BAD_INPUT, "%s: the header is cut off", path);
 * A macro, so that compilers and analyzers see which status comes back. */
#define fail(status, ...) (error_set(__VA_ARGS__), (status))

/* As fail, with ": " and the description of errno appended. */
#define fail_errno(...) (error_set_with_errno(__VA_ARGS__), PARE_IO_ERROR)

/* Returns `status`. If that is a failure, first puts a place and ": " before its message. */
PRINTF_LIKE(2) pare_status error_within(pare_status status, const char *format, ...);

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        pare_status try_status = (call);                                                           \
        if (try_status != PARE_OK)                                                                 \
            return try_status;                                                                     \
    } while (0)

#endif
