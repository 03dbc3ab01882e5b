#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "base/size.h"

/* In whole processors; 0 if there is none. More threads than that would spin it away. */
static size_t container_quota(void) {
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (!file)
        return 0;
    char line[64], *rest = line;
    size_t quota = fgets(line, sizeof line, file) ? strtoull(line, &rest, 10) : 0;
    size_t period = quota ? strtoull(rest, NULL, 10) : 0;
    fclose(file);
    return period ? divide_up(quota, period) : 0;
}

int cpu_default_threads(void) {
    size_t quota = container_quota(), threads = (size_t)omp_get_max_threads();
    return (int)(quota ? size_min(quota, threads) : threads);
}

int cpu_threads_for(const struct backend *backend, size_t elements) {
    return elements < 16384 ? 1 : backend->threads;
}
