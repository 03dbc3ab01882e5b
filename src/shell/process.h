/* A child process, with its output read line by line. It dies with us. */
#ifndef PARE_PIPELINE_PROCESS_H
#define PARE_PIPELINE_PROCESS_H

#include <sys/types.h>

#include "shell/words.h"
#include "text/buffer.h"

enum stream {
    STREAM_OUT,
    STREAM_ERROR,
};

struct process_request {
    const struct words *arguments;   /* a program without a slash is looked for on the PATH */
    const struct words *environment; /* NAME=VALUE, on top of ours; earlier entries win */
    struct span input;               /* all that it finds on stdin; it need not read any */
    bool leads_group;                /* so that a signal reaches its own children too */
    bool ends_group; /* what it leaves running in the group that it leads is killed */
    /* A line comes with its end, which is \n or \r; a very long one comes in pieces. */
    pare_status (*on_line)(void *user, enum stream stream, struct span line);
    /* Asked ten times a second. Each new signal that it names is passed on. */
    int (*interruption)(void *user);
    /* May be NULL. Passes a signal on in its own way, or returns false to leave that to us. */
    bool (*forward)(void *user, pid_t child, int signal);
    void *user;
};

/* Returns when the child has ended, with what waitpid says of it. If on_line fails, the child is
 * first asked to stop. */
pare_status process_run(int *wait_status, const struct process_request *request);

/* Signals each child of a process, with the group that it may lead. False if there is none. */
bool process_signal_children(pid_t parent, int signal);

bool process_is_on_path(const char *program);

#endif
