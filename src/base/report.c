#include "base/report.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/utf8.h"

void report(const pare_reporter *reporter, pare_severity severity, const char *format, ...) {
    if (!reporter || !reporter->message)
        return;
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    utf8_make_printable(text);
    reporter->message(reporter->user, severity, text);
}

pare_status report_progress(const pare_reporter *reporter, const char *task, const char *unit,
                            uint64_t done, uint64_t total) {
    pare_progress progress = {task, unit, done, total};
    if (reporter && reporter->progress && !reporter->progress(reporter->user, &progress))
        return fail(PARE_CANCELLED, "stopped while %s", task);
    return PARE_OK;
}
