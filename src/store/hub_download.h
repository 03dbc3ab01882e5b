/* Brings files of one commit into the cache. A blob gets its name only once its size and hash are
 * right; until then it is a partial file that the next run continues. */
#ifndef PARE_STORE_HUB_DOWNLOAD_H
#define PARE_STORE_HUB_DOWNLOAD_H

#include "base/json.h"
#include "store/http.h"
#include "store/hub_cache.h"

#define HUB_MODEL "model"
#define HUB_DATASET "dataset"

struct hub_source {
    const char *kind;     /* one of those two */
    char repository[200]; /* ORG/NAME */
    char commit[COMMIT_DIGITS + 1];
    struct hub_cache cache;
    struct http *http;
    struct hub_progress progress;
};

/* Downloads, as one task, those keys of the object `files` that the snapshot lacks. They must be
 * names that stay inside a folder. */
pare_status hub_download(struct hub_source *source, json_t *files, const char *task);

#endif
