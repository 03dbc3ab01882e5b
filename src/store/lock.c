#include "store/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "store/folder.h"

static enum lock_state take(int fd, const char *path) {
    if (flock(fd, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK ? LOCK_BUSY : LOCK_UNSUPPORTED;
    /* If the last holder unlinked the file after we opened it, our lock excludes nobody. */
    struct stat locked, named;
    bool current =
        fstat(fd, &locked) == 0 && stat(path, &named) == 0 && same_inode(&locked, &named);
    return current ? LOCK_HELD : LOCK_BUSY;
}

pare_status lock_try(struct lock *lock, const char *path) {
    *lock = (struct lock){LOCK_FREE, open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666)};
    if (lock->fd < 0)
        return fail_errno("cannot create %s", path);
    lock->state = take(lock->fd, path);
    if (lock->state != LOCK_HELD)
        close(lock->fd);
    return PARE_OK;
}

void lock_release(struct lock *lock) {
    if (lock->state == LOCK_HELD)
        close(lock->fd);
    lock->state = LOCK_FREE;
}
