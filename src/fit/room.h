/* Host and device memory with one lifetime. The algorithms take a dozen arrays at a time. */
#ifndef PARE_FIT_ROOM_H
#define PARE_FIT_ROOM_H

#include "backend/backend.h"
#include "base/memory.h"

/* Zeroed but for its back end, it is empty and ready. */
struct room {
    struct backend *backend;
    struct arena host;
    struct room_buffer *newest;
};

/* Not zeroed. */
void *room_take(struct room *room, size_t count, size_t size);

/* Returns `status`, for `return room_leave(&room, work(&room));` */
pare_status room_leave(struct room *room, pare_status status);

#define ON_DEVICE(room, pointer, count)                                                            \
    (((pointer) = room_take((room), (count), sizeof *(pointer))) ? PARE_OK : PARE_NO_MEMORY)
#define ON_HOST(room, pointer, count) ARENA_ALLOC(&(room)->host, pointer, count)

#endif
