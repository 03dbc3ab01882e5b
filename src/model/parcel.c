#include "model/parcel.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/size.h"
#include "numeric/dense.h"
#include "store/seal.h"

#define RUN_VALUES (8 * KIB)

struct parcel {
    struct backend *backend;
    const char *path;
    bool writing;
    int fd;
    uint64_t at;
};

pare_status parcel_host(struct parcel *parcel, void *data, size_t bytes) {
    uint64_t at = parcel->at;
    parcel->at += bytes;
    return parcel->writing ? file_write_at(parcel->fd, data, bytes, at, parcel->path)
                           : file_read_at(parcel->fd, data, bytes, at, parcel->path);
}

static pare_status transfer_run(struct parcel *parcel, float *device, size_t count,
                                enum format format) {
    float values[RUN_VALUES];
    uint8_t codes[sizeof values];
    if (parcel->writing) {
        TRY(RUN(parcel->backend, download, values, device, count * sizeof *values));
        dense_encode(format, codes, values, count);
        return parcel_host(parcel, codes, format_code_bytes(format, count));
    }
    TRY(parcel_host(parcel, codes, format_code_bytes(format, count)));
    dense_decode(format, values, codes, count);
    return RUN(parcel->backend, upload, device, values, count * sizeof *values);
}

pare_status parcel_device(struct parcel *parcel, float *values, size_t count, enum format format) {
    for (size_t first = 0; first < count; first += RUN_VALUES)
        TRY(transfer_run(parcel, values + first, size_min(RUN_VALUES, count - first), format));
    return PARE_OK;
}

pare_status parcel_triangle(struct parcel *parcel, float *square, size_t size) {
    for (size_t row = 0; row < size; row++)
        TRY(parcel_device(parcel, square + row * size, row + 1, FORMAT_F32));
    return PARE_OK;
}

pare_status parcel_write(const char *path, struct backend *backend, parcel_contents *contents,
                         void *user) {
    char draft[PATH_MAX];
    struct parcel parcel = {backend, path, .writing = true};
    TRY(file_name_draft(draft, path));
    TRY(file_create(&parcel.fd, draft));
    pare_status status = file_finish(parcel.fd, contents(&parcel, user), draft);
    return file_publish(draft, status == PARE_OK ? seal_make(path, draft) : status, path);
}

pare_status parcel_read(const char *path, struct backend *backend, parcel_contents *contents,
                        void *user) {
    TRY(error_within(seal_check(path), "%s is damaged; remove its folder to go on", path));
    struct parcel parcel = {backend, path, .fd = open(path, O_RDONLY | O_CLOEXEC)};
    if (parcel.fd < 0)
        return fail_errno("cannot read %s", path);
    pare_status status = contents(&parcel, user);
    close(parcel.fd);
    return status;
}
