#ifndef PARE_BASE_GLOB_H
#define PARE_BASE_GLOB_H

#include <fnmatch.h>

#include "pare/context.h"

static inline bool matches_any(pare_names patterns, const char *name) {
    for (size_t i = 0; i < patterns.count; i++)
        if (fnmatch(patterns.items[i], name, 0) == 0)
            return true;
    return false;
}

#endif
