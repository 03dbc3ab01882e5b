/* How fast a device is, for estimates of time. */
#ifndef PARE_BACKEND_PACE_H
#define PARE_BACKEND_PACE_H

#include "backend/backend.h"

/* Times a small dense product. The result is in pairs of a multiplication and an addition. */
pare_status backend_pace(struct backend *backend, double *per_second);

#endif
