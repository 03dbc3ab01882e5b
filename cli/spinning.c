#include "spinning.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

/* Threads that want a core now, besides this one. The line reads "0.5 0.4 0.3 2/180 999". */
static long other_running_threads(void) {
    FILE *file = fopen("/proc/loadavg", "re");
    if (!file)
        return 0;
    char running[16] = "";
    bool found = fscanf(file, "%*s %*s %*s %15s", running) == 1;
    fclose(file);
    return found ? strtol(running, NULL, 10) - 1 : 0;
}

static bool cores_are_shared(void) {
    cpu_set_t ours;
    if (sched_getaffinity(0, sizeof ours, &ours) != 0)
        return false;
    long spare = sysconf(_SC_NPROCESSORS_ONLN) - CPU_COUNT(&ours);
    if (other_running_threads() <= spare)
        return false;
    usleep(5000); /* the parent may not have gone to sleep yet */
    return other_running_threads() > spare;
}

void limit_spinning(char **arguments) {
    if (getenv("GOMP_SPINCOUNT") || getenv("OMP_WAIT_POLICY") || !cores_are_shared())
        return;
    /* There is no loader's address if the loader itself was run, and then the path is not ours. */
    char path[PATH_MAX];
    if (getauxval(AT_BASE) && realpath("/proc/self/exe", path) &&
        setenv("GOMP_SPINCOUNT", "500", 0) == 0)
        execv(path, arguments); /* if that fails, the default will do */
}
