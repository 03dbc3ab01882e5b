/* The library's side of pare_reporter. A NULL reporter hears nothing. */
#ifndef PARE_BASE_REPORT_H
#define PARE_BASE_REPORT_H

#include "base/error.h"

PRINTF_LIKE(3)
void report(const pare_reporter *reporter, pare_severity severity, const char *format, ...);

/* The arguments for "%zu row%s". */
#define COUNTED(count) (size_t)(count), (count) == 1 ? "" : "s"

/* An estimate, in seconds, minutes or hours. */
struct rough_duration {
    char text[32];
};

struct rough_duration rough_duration(double seconds);

/* Returns PARE_CANCELLED if the listener wants to stop. */
pare_status report_progress(const pare_reporter *reporter, const char *task, const char *unit,
                            uint64_t done, uint64_t total);

/* Progress through `tokens` tokens, for work that comes in unequal steps, such as a block's pass
 * over a batch. `work` is the sum of the steps. */
struct meter {
    const pare_reporter *reporter;
    const char *task;
    uint64_t tokens, work, done;
};

pare_status meter_advance(struct meter *meter, uint64_t work);

#endif
