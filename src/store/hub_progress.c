#include "store/hub_progress.h"

#include <time.h>

#define QUIET_SECONDS 3.0
#define TICK_NANOSECONDS 50000000

static double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

pare_status hub_progress_tick(struct hub_progress *progress) {
    const pare_progress *now = &progress->now;
    if (!now->total || seconds_now() < progress->quiet_until)
        return PARE_OK;
    progress->reported = true;
    return report_progress(progress->reporter, now->task, now->unit, now->done, now->total);
}

pare_status hub_progress_end(struct hub_progress *progress) {
    progress->now.done = progress->now.total;
    pare_status status = progress->reported ? hub_progress_tick(progress) : PARE_OK;
    *progress = (struct hub_progress){.reporter = progress->reporter};
    return status;
}

pare_status hub_progress_begin_wait(struct hub_progress *progress) {
    TRY(hub_progress_end(progress));
    progress->now = (pare_progress){"waiting for the hub", "answers", 0, 1};
    progress->quiet_until = seconds_now() + QUIET_SECONDS;
    return PARE_OK;
}

pare_status hub_progress_begin_bytes(struct hub_progress *progress, const char *task, uint64_t done,
                                     uint64_t total) {
    TRY(hub_progress_end(progress));
    progress->now = (pare_progress){task, "bytes", 0, total};
    return hub_progress_advance(progress, done);
}

pare_status hub_progress_advance(struct hub_progress *progress, uint64_t done) {
    pare_progress *now = &progress->now;
    if (now->total && done > now->done)
        now->done = done < now->total ? done : now->total - 1;
    return hub_progress_tick(progress);
}

pare_status hub_progress_sleep(struct hub_progress *progress, double seconds) {
    for (double end = seconds_now() + seconds; seconds_now() < end;) {
        TRY(hub_progress_tick(progress));
        nanosleep(&(struct timespec){.tv_nsec = TICK_NANOSECONDS}, NULL);
    }
    return PARE_OK;
}
