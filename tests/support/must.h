/* For the test programs that have no test library. */
#ifndef PARE_TESTS_SUPPORT_MUST_H
#define PARE_TESTS_SUPPORT_MUST_H

#include <stdio.h>
#include <stdlib.h>

#include "pare/status.h"

/* Exits on a failure, without the leak check, which would only bury the message. */
static inline void must(pare_status status) {
    if (status != PARE_OK) {
        fprintf(stderr, "%s\n", pare_error_message());
        fflush(stdout);
        _Exit(1);
    }
}

#endif
