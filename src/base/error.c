#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

enum {
    MESSAGE_BYTES = 2048
};

static _Thread_local char message[MESSAGE_BYTES];

const char *pare_error_message(void) {
    return message;
}

/* Formats into a temporary first, since the arguments may point into the current message. */
static void compose(const char *format, va_list arguments, const char *cause) {
    char text[MESSAGE_BYTES];
    vsnprintf(text, sizeof text, format, arguments);
    size_t used = strlen(text);
    if (cause)
        snprintf(text + used, sizeof text - used, ": %s", cause);
    utf8_make_printable(text);
    memcpy(message, text, strlen(text) + 1);
}

void error_set(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    compose(format, arguments, NULL);
    va_end(arguments);
}

void error_set_with_errno(const char *format, ...) {
    const char *cause = strerror(errno);
    va_list arguments;
    va_start(arguments, format);
    compose(format, arguments, cause);
    va_end(arguments);
}

pare_status error_within(pare_status status, const char *format, ...) {
    if (status == PARE_OK)
        return status;
    va_list arguments;
    va_start(arguments, format);
    compose(format, arguments, message);
    va_end(arguments);
    return status;
}
