/* Where an output goes, and whether it may go there. Nothing here changes the disk. */
#ifndef PARE_STORE_DESTINATION_H
#define PARE_STORE_DESTINATION_H

#include "base/file.h"

/* The file by which a logit cache is known. */
#define LOGIT_CACHE_MANIFEST "logit_cache.json"

/* The absolute form of `name`, free of links, "." and "..". It need not exist. */
pare_status destination_resolve(char path[static PATH_MAX], const char *name);

/* Fails if replacing `path` would take away an input, or a link on the way to one. */
pare_status destination_check_inputs(const char *path, const char *const *inputs, size_t count);

/* Fails unless `path` is absent, an empty folder or, with `overwrite`, a model, an adapter or a
 * logit cache; the last three set *occupied. */
pare_status destination_check(bool *occupied, const char *path, bool overwrite);

#endif
