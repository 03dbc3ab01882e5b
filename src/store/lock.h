/* A lock between processes, which ends with its holder however that dies. It is flock on a file,
 * as in Python's filelock, so pare and huggingface_hub exclude each other. */
#ifndef PARE_STORE_LOCK_H
#define PARE_STORE_LOCK_H

#include "base/error.h"

enum lock_state {
    LOCK_FREE, /* not asked for, or released */
    LOCK_HELD,
    LOCK_BUSY,        /* someone else holds it */
    LOCK_UNSUPPORTED, /* by this file system, as on some Lustre and NFS mounts */
};

/* A zeroed lock is free. */
struct lock {
    enum lock_state state;
    int fd;
};

/* Does not wait. Creates the file if need be; a holder may unlink it. */
pare_status lock_try(struct lock *lock, const char *path);
void lock_release(struct lock *lock);

#endif
