#include "comm/ranks.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/size.h"

#define RUN_VALUES (4 * KIB)

pare_status ranks_sum(struct comm *comm, float *values, size_t count) {
    if (comm->size == 1 || !values)
        return PARE_OK;
    TRY(comm_start_sum(comm, values, count));
    return comm_wait(comm);
}

pare_status ranks_max(struct comm *comm, float *values, size_t count) {
    for (size_t first = 0; comm->size > 1 && values && first < count; first += RUN_VALUES) {
        double run[RUN_VALUES];
        size_t size = size_min(RUN_VALUES, count - first);
        for (size_t i = 0; i < size; i++)
            run[i] = values[first + i];
        TRY(comm_reduce(comm, run, size, REDUCE_MAX));
        for (size_t i = 0; i < size; i++)
            values[first + i] = (float)run[i];
    }
    return PARE_OK;
}

pare_status leader_finds(struct comm *comm, bool *found, bool (*exists)(const char *),
                         const char *path) {
    *found = comm_leads(comm) && exists(path);
    return comm_broadcast(comm, found, sizeof *found, 0);
}

pare_status ranks_check_folder(struct comm *comm, const char *folder) {
    return comm_agree(comm, comm_leads(comm) || path_is_folder(folder)
                                ? PARE_OK
                                : fail(PARE_NOT_FOUND,
                                       "rank %zu cannot see %s; it must be on a file system that "
                                       "all ranks share",
                                       comm->rank, folder));
}

pare_status ranks_check_job(struct comm *comm, json_t *job, const char *what) {
    char *text = json_dumps(job, JSON_SORT_KEYS);
    json_decref(job);
    if (!text)
        return fail(PARE_NO_MEMORY, "out of memory while describing the job");
    uint64_t hash = XXH3_64bits(text, strlen(text));
    free(text);
    return comm_check_same(comm, hash, what);
}
