/* One task's progress. It is reported during waits too, since a report is the listener's only
 * chance to cancel. */
#ifndef PARE_STORE_HUB_PROGRESS_H
#define PARE_STORE_HUB_PROGRESS_H

#include "base/report.h"

struct hub_progress {
    const pare_reporter *reporter;
    pare_progress now;
    double quiet_until; /* a task that ends before this is never reported */
    bool reported;
};

/* Each of these ends the task before it. A wait is reported only if it lasts. */
pare_status hub_progress_begin_wait(struct hub_progress *progress);
pare_status hub_progress_begin_bytes(struct hub_progress *progress, const char *task, uint64_t done,
                                     uint64_t total);
pare_status hub_progress_end(struct hub_progress *progress);

/* Never moves backwards, and leaves the last step to hub_progress_end. */
pare_status hub_progress_advance(struct hub_progress *progress, uint64_t done);

/* Repeats the latest report. */
pare_status hub_progress_tick(struct hub_progress *progress);
pare_status hub_progress_sleep(struct hub_progress *progress, double seconds);

#endif
