/* How calls fail, and how they tell of their progress. The library never exits or prints. */
#ifndef PARE_STATUS_H
#define PARE_STATUS_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum pare_status {
    PARE_OK = 0,
    PARE_BAD_OPTION,  /* the caller asked for something meaningless */
    PARE_BAD_INPUT,   /* a file is malformed or past a stated limit */
    PARE_UNSUPPORTED, /* a file is valid, but uses something that pare does not implement */
    PARE_NOT_FOUND,
    PARE_IO_ERROR, /* the disk or the network failed */
    PARE_NO_MEMORY,
    PARE_NOT_FINITE, /* a weight or an activation is NaN or infinite */
    PARE_CANCELLED,  /* the progress callback asked to stop */
} pare_status;

/* One line on this thread's latest failure. Valid until the thread's next call into pare. */
const char *pare_error_message(void);

typedef enum pare_severity {
    PARE_NOTE,
    PARE_WARNING,
} pare_severity;

typedef struct pare_progress {
    const char *task; /* "calibrating" */
    const char *unit; /* "tokens", "bytes" */
    uint64_t done;    /* a task's first report has 0 (more, if it resumes) and its last `total` */
    uint64_t total;   /* 0 throughout where data is streamed to its unknown end */
} pare_progress;

/* Either callback may be NULL. Both run on the thread that called into pare, and must not call
 * into it again. */
typedef struct pare_reporter {
    /* Return false to stop: the call then cleans up and returns PARE_CANCELLED. */
    bool (*progress)(void *user, const pare_progress *progress);
    void (*message)(void *user, pare_severity severity, const char *text);
    void *user;
} pare_reporter;

#ifdef __cplusplus
}
#endif

#endif
