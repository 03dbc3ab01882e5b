/* One model's place in the Hugging Face cache. A dataset's begins with "datasets" instead.
 *
 *   models--ORG--NAME/blobs/ID                a file's bytes, named by their hash
 *   models--ORG--NAME/snapshots/COMMIT/FILE   a relative link to a blob
 *   models--ORG--NAME/refs/REVISION           the commit that a branch or tag last named
 *   .locks/models--ORG--NAME/ID.lock          held while that blob is downloaded
 */
#ifndef PARE_STORE_HUB_CACHE_H
#define PARE_STORE_HUB_CACHE_H

#include "base/file.h"

enum {
    COMMIT_DIGITS = 40
};

struct hub_cache {
    char root[PATH_MAX], locks[PATH_MAX];
};

/* The files of a blob. */
struct blob_paths {
    char whole[PATH_MAX], partial[PATH_MAX], lock[PATH_MAX];
};

bool is_hex(const char *text, size_t digits);

/* `kind` is "model" or "dataset", and `repository` is ORG/NAME. Creates nothing. */
pare_status hub_cache_open(struct hub_cache *cache, const char *folder, const char *kind,
                           const char *repository);

pare_status hub_cache_blob(struct blob_paths *paths, const struct hub_cache *cache, const char *id);
pare_status hub_cache_snapshot(char folder[static PATH_MAX], const struct hub_cache *cache,
                               const char *commit);

/* Makes the blob `id` appear in a snapshot as `file`. */
pare_status hub_cache_link(const struct hub_cache *cache, const char *commit, const char *file,
                           const char *id);

/* False if the cache does not know the revision. A commit stands for itself. */
bool hub_cache_read_ref(char commit[static COMMIT_DIGITS + 1], const struct hub_cache *cache,
                        const char *revision);
pare_status hub_cache_write_ref(const struct hub_cache *cache, const char *revision,
                                const char *commit);

#endif
