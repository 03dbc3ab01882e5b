#include "shell/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"

#define MAX_LINE_BYTES (64 * KIB)
#define TICK_MILLISECONDS 100
#define MAX_LAST_READS 32 /* more than a pipe holds */

/* The third tells why exec failed, and is closed by one that succeeds. */
enum {
    PIPE_EXEC = 2,
    PIPE_COUNT
};

struct process {
    const struct process_request *request;
    struct arena arena;
    struct words environment;
    /* We keep the reading end of the input open too, so that no write raises SIGPIPE. */
    int input[2], pipes[PIPE_COUNT][2];
    struct span unsent;
    pid_t id;
    int signal;         /* the latest that was passed on */
    pare_status status; /* the first failure of on_line */
    struct {
        char text[MAX_LINE_BYTES];
        size_t size;
    } lines[2];
};

static pare_status add_variable(struct process *process, const char *entry) {
    size_t name = strcspn(entry, "=") + 1;
    for (size_t i = 0; i < process->environment.count; i++)
        if (strncmp(process->environment.items[i], entry, name) == 0)
            return PARE_OK;
    return words_add(&process->environment, &process->arena, entry);
}

static void close_end(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* The parent may have threads, so this allocates nothing. */
static _Noreturn void become_child(const struct process *process, pid_t parent) {
    const struct process_request *request = process->request;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
        (!request->leads_group || setpgid(0, 0) == 0) &&
        dup2(process->input[0], STDIN_FILENO) >= 0 &&
        dup2(process->pipes[STREAM_OUT][1], STDOUT_FILENO) >= 0 &&
        dup2(process->pipes[STREAM_ERROR][1], STDERR_FILENO) >= 0)
        execvpe(request->arguments->items[0], (char *const *)request->arguments->items,
                (char *const *)process->environment.items);
    int cause = errno;
    _exit(write(process->pipes[PIPE_EXEC][1], &cause, sizeof cause) < 0 ? 126 : 127);
}

static bool open_input(struct process *process) {
    process->unsent = process->request->input;
    if (!process->unsent.size)
        return (process->input[0] = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;
    return pipe2(process->input, O_CLOEXEC) == 0 &&
           fcntl(process->input[1], F_SETFL, O_NONBLOCK) == 0;
}

static pare_status start(struct process *process) {
    const struct process_request *request = process->request;
    const char *program = request->arguments->items[0];
    for (size_t i = 0; i < request->environment->count; i++)
        TRY(add_variable(process, request->environment->items[i]));
    for (char **entry = environ; entry && *entry; entry++)
        TRY(add_variable(process, *entry));
    if (!open_input(process))
        return fail_errno("cannot start %s", program);
    for (size_t i = 0; i < PIPE_COUNT; i++)
        if (pipe2(process->pipes[i], O_CLOEXEC) != 0)
            return fail_errno("cannot start %s", program);
    pid_t parent = getpid();
    if ((process->id = fork()) < 0)
        return fail_errno("cannot start %s", program);
    if (process->id == 0)
        become_child(process, parent);
    for (size_t i = 0; i < PIPE_COUNT; i++)
        close_end(&process->pipes[i][1]);
    int cause;
    if (TEMP_FAILURE_RETRY(read(process->pipes[PIPE_EXEC][0], &cause, sizeof cause)) <= 0)
        return PARE_OK;
    TEMP_FAILURE_RETRY(waitpid(process->id, NULL, 0));
    errno = cause;
    return fail_errno("cannot start %s%s", program,
                      cause == ENOENT && access(program, F_OK) == 0 ? " through its #! line" : "");
}

static void deliver(struct process *process, enum stream stream, struct span line) {
    if (line.size && process->status == PARE_OK)
        process->status = process->request->on_line(process->request->user, stream, line);
}

static void read_stream(struct process *process, enum stream stream) {
    char *text = process->lines[stream].text;
    size_t held = process->lines[stream].size, start = 0;
    ssize_t count =
        TEMP_FAILURE_RETRY(read(process->pipes[stream][0], text + held, MAX_LINE_BYTES - held));
    if (count <= 0) {
        close_end(&process->pipes[stream][0]);
        return;
    }
    size_t size = held + (size_t)count;
    for (size_t end = held; end < size; end++)
        if (text[end] == '\n' || text[end] == '\r' || end + 1 - start == MAX_LINE_BYTES) {
            deliver(process, stream, (struct span){text + start, end + 1 - start});
            start = end + 1;
        }
    memmove(text, text + start, size - start);
    process->lines[stream].size = size - start;
}

static void write_input(struct process *process) {
    struct span *unsent = &process->unsent;
    ssize_t count = TEMP_FAILURE_RETRY(write(process->input[1], unsent->text, unsent->size));
    if (count > 0)
        *unsent = span_slice(*unsent, (size_t)count, unsent->size);
    if (!unsent->size || (count < 0 && errno != EAGAIN))
        close_end(&process->input[1]);
}

/* Returns whether there was anything to read or write. */
static bool serve_streams(struct process *process, int milliseconds) {
    struct pollfd ends[] = {{.fd = process->pipes[STREAM_OUT][0], .events = POLLIN},
                            {.fd = process->pipes[STREAM_ERROR][0], .events = POLLIN},
                            {.fd = process->input[1], .events = POLLOUT}};
    /* With both closed, the child's end is near. */
    if (poll(ends, 3, ends[0].fd < 0 && ends[1].fd < 0 && milliseconds ? 2 : milliseconds) <= 0)
        return false;
    for (enum stream stream = STREAM_OUT; stream <= STREAM_ERROR; stream++)
        if (ends[stream].revents)
            read_stream(process, stream);
    if (ends[2].revents)
        write_input(process);
    return true;
}

static void tick(struct process *process) {
    const struct process_request *request = process->request;
    int signal = request->interruption(request->user);
    signal = signal || process->status == PARE_OK ? signal : SIGTERM;
    if (signal && signal != process->signal) {
        if (!request->forward || !request->forward(request->user, process->id, signal))
            kill(request->leads_group ? -process->id : process->id, signal);
        process->signal = signal;
    }
    serve_streams(process, TICK_MILLISECONDS);
}

/* A shell dies of a signal at once, while what it started may still be saving. */
static bool group_is_stopping(const struct process *process) {
    return process->request->leads_group && process->signal && process->signal != SIGKILL &&
           (process->pipes[STREAM_OUT][0] >= 0 || process->pipes[STREAM_ERROR][0] >= 0);
}

static pare_status watch(int *wait_status, struct process *process) {
    for (pid_t ended; (ended = waitpid(process->id, wait_status, WNOHANG)) != process->id;) {
        if (ended < 0)
            return fail_errno("cannot wait for %s", process->request->arguments->items[0]);
        tick(process);
    }
    close_end(&process->input[1]);
    if (process->request->ends_group)
        kill(-process->id, SIGKILL);
    while (group_is_stopping(process))
        tick(process);
    /* Not to the end of the pipes: something that the child left running may hold them open. */
    for (size_t i = 0; i < MAX_LAST_READS && serve_streams(process, 0); i++)
        continue;
    for (enum stream stream = STREAM_OUT; stream <= STREAM_ERROR; stream++)
        deliver(process, stream,
                (struct span){process->lines[stream].text, process->lines[stream].size});
    return process->status;
}

pare_status process_run(int *wait_status, const struct process_request *request) {
    struct process *process;
    TRY(ALLOC(process, 1));
    process->request = request;
    memset(process->input, -1, sizeof process->input);
    memset(process->pipes, -1, sizeof process->pipes);
    pare_status status = start(process);
    if (status == PARE_OK)
        status = watch(wait_status, process);
    close_end(&process->input[0]);
    close_end(&process->input[1]);
    for (size_t i = 0; i < PIPE_COUNT; i++) {
        close_end(&process->pipes[i][0]);
        close_end(&process->pipes[i][1]);
    }
    arena_free(&process->arena);
    mem_free(process);
    return status;
}

/* The line reads "ID (NAME) STATE PARENT ...", and a name may hold anything. */
static pid_t parent_of(pid_t id) {
    char path[64], line[256];
    snprintf(path, sizeof path, "/proc/%d/stat", id);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t size = read(fd, line, sizeof line - 1);
    close(fd);
    line[size > 0 ? size : 0] = 0;
    const char *end = strrchr(line, ')');
    return end && strlen(end) > 4 ? (pid_t)strtol(end + 4, NULL, 10) : 0;
}

bool process_signal_children(pid_t parent, int signal) {
    DIR *processes = opendir("/proc");
    bool found = false;
    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id > 1 && parent_of(id) == parent)
            found |= kill(getpgid(id) == id ? -id : id, signal) == 0;
    }
    if (processes)
        closedir(processes);
    return found;
}

bool process_is_on_path(const char *program) {
    const char *folders = getenv("PATH");
    for (const char *at = folders ? folders : "/bin:/usr/bin";; at++) {
        char path[PATH_MAX];
        int length = (int)strcspn(at, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, at, length ? "/" : "", program);
        if (path_is_file(path) && access(path, X_OK) == 0)
            return true;
        if (!*(at += length))
            return false;
    }
}
