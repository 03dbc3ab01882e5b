#include "fit/room.h"

struct room_buffer {
    struct room_buffer *older;
    void *device;
};

void *room_take(struct room *room, size_t count, size_t size) {
    struct room_buffer *buffer = arena_alloc(&room->host, 1, sizeof *buffer);
    if (!buffer)
        return NULL;
    *buffer = (struct room_buffer){room->newest, RUN(room->backend, allocate, count, size)};
    room->newest = buffer;
    return buffer->device;
}

pare_status room_leave(struct room *room, pare_status status) {
    for (; room->newest; room->newest = room->newest->older)
        RUN(room->backend, release, room->newest->device);
    arena_free(&room->host);
    return status;
}
