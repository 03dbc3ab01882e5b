/* probe_hub NAME weights|small [STOP_AT]
 * Prints a line of JSON for each report of hub_locate, then one for its result. Asks to stop at the
 * first report of STOP_AT or more. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "store/hub.h"

/* Stands in for libc's, to play a file system without links. */
int symlink(const char *from, const char *to) {
    errno = EPERM;
    return getenv("PROBE_NO_LINKS") ? -1 : symlinkat(from, AT_FDCWD, to);
}

static void print_line(json_t *value) {
    json_dumpf(value, stdout, JSON_COMPACT);
    json_decref(value);
    putchar('\n');
    fflush(stdout);
}

static bool on_progress(void *stop_at, const pare_progress *progress) {
    print_line(json_pack("{s:s, s:I, s:I}", "task", progress->task, "done",
                         (json_int_t)progress->done, "total", (json_int_t)progress->total));
    return progress->done < *(uint64_t *)stop_at;
}

static void on_message(void *user, pare_severity severity, const char *text) {
    (void)user;
    print_line(json_pack("{s:s}", severity == PARE_WARNING ? "warning" : "note", text));
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    uint64_t stop_at = argc > 3 ? strtoull(argv[3], NULL, 10) : UINT64_MAX;
    pare_reporter reporter = {on_progress, on_message, &stop_at};
    enum hub_files files = strcmp(argv[2], "weights") == 0 ? HUB_WITH_WEIGHTS : HUB_WITHOUT_WEIGHTS;
    struct model_location location;
    pare_status status = hub_locate(&location, argv[1], files, NULL, &reporter);
    print_line(status == PARE_OK ? json_pack("{s:s, s:s}", "folder", location.folder, "revision",
                                             location.revision)
                                 : json_pack("{s:s, s:b}", "error", pare_error_message(),
                                             "cancelled", status == PARE_CANCELLED));
    return 0;
}
