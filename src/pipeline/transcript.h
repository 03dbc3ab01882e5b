/* What a task prints: it goes into the task's log, and on to the reporter as it comes. */
#ifndef PARE_PIPELINE_TRANSCRIPT_H
#define PARE_PIPELINE_TRANSCRIPT_H

#include "pipeline/plan.h"
#include "shell/process.h"

#define MAX_SHOWN_BYTES 1000 /* of a line; the log has all of it */

struct transcript {
    struct plan *plan;
    const struct task *task;
    FILE *log;
    bool asked_to_stop;               /* by the reporter */
    double progress_time;             /* when the log last got a line of it */
    char last_words[MAX_SHOWN_BYTES]; /* the error that it printed, or else its last line */
    int last_rank;                    /* how well those explain a failure */
    bool has_launcher, launcher_complains;
    bool within_line;     /* of stdout */
    struct buffer result; /* stdout, from the last line that began with a brace */
};

/* Opens the log of transcript->task, and sets its stage's path to it. */
pare_status transcript_open(struct transcript *transcript, struct task *task, bool appends);

/* Adds a line of our own to the log. */
PRINTF_LIKE(2) void transcript_remark(struct transcript *transcript, const char *format, ...);

/* For process_request. */
pare_status transcript_on_line(void *user, enum stream stream, struct span line);
int transcript_interruption(void *user);

/* The JSON object at the end of stdout, which the caller owns; NULL if there is none. */
json_t *transcript_result(const struct transcript *transcript);

void transcript_close(struct transcript *transcript);

#endif
