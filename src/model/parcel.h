/* A file of arrays without names, which appears whole and has a checksum. One routine lists the
 * arrays, and serves both directions. */
#ifndef PARE_MODEL_PARCEL_H
#define PARE_MODEL_PARCEL_H

#include "backend/backend.h"

struct parcel;

typedef pare_status parcel_contents(struct parcel *parcel, void *user);

pare_status parcel_write(const char *path, struct backend *backend, parcel_contents *contents,
                         void *user);
pare_status parcel_read(const char *path, struct backend *backend, parcel_contents *contents,
                        void *user);

pare_status parcel_host(struct parcel *parcel, void *data, size_t bytes);

/* The file holds them in a dense format. */
pare_status parcel_device(struct parcel *parcel, float *values, size_t count, enum format format);

pare_status parcel_triangle(struct parcel *parcel, float *square, size_t size);

#endif
