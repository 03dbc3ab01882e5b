/* A checksum beside a file of saved progress, whose numbers would be trusted whatever they were. */
#ifndef PARE_STORE_SEAL_H
#define PARE_STORE_SEAL_H

#include "base/error.h"

/* Seals what `draft` holds, and `path` will. The two may be one. */
pare_status seal_make(const char *path, const char *draft);

pare_status seal_check(const char *path);

#endif
