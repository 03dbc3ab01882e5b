#include "spinning.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <unistd.h>

void limit_spinning(char **arguments) {
    if (getenv("GOMP_SPINCOUNT") || getenv("OMP_WAIT_POLICY"))
        return;
    /* There is no loader's address if the loader itself was run, and then the path is not ours. */
    char path[PATH_MAX];
    if (getauxval(AT_BASE) && realpath("/proc/self/exe", path) &&
        setenv("GOMP_SPINCOUNT", "500", 0) == 0)
        execv(path, arguments); /* if that fails, the default will do */
}
