#include "base/report.h"

#include <math.h>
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

struct rough_duration rough_duration(double seconds) {
    struct rough_duration result;
    if (seconds < 100)
        snprintf(result.text, sizeof result.text, "%.0f s", ceil(seconds));
    else if (seconds < 6000)
        snprintf(result.text, sizeof result.text, "%.0f min", seconds / 60);
    else
        snprintf(result.text, sizeof result.text, "%.1f h", seconds / 3600);
    return result;
}

pare_status report_progress(const pare_reporter *reporter, const char *task, const char *unit,
                            uint64_t done, uint64_t total) {
    pare_progress progress = {task, unit, done, total};
    if (reporter && reporter->progress && !reporter->progress(reporter->user, &progress))
        return fail(PARE_CANCELLED, "stopped while %s", task);
    return PARE_OK;
}

pare_status meter_advance(struct meter *meter, uint64_t work) {
    meter->done += work;
    uint64_t tokens = meter->tokens;
    if (meter->done < meter->work)
        tokens = (uint64_t)((double)meter->done / (double)meter->work * (double)tokens);
    /* The start is told once. */
    if (tokens == 0 && work)
        return PARE_OK;
    return report_progress(meter->reporter, meter->task, "tokens", tokens, meter->tokens);
}
