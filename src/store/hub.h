/* From a model's name to a local folder, downloading into the standard Hugging Face cache. */
#ifndef PARE_STORE_HUB_H
#define PARE_STORE_HUB_H

#include "base/file.h"

enum hub_files {
    HUB_WITHOUT_WEIGHTS, /* config, tokenizer, template and generation files */
    HUB_WITH_WEIGHTS,
};

struct model_location {
    char folder[PATH_MAX];
    char revision[41]; /* the hub's commit; empty for a local folder */
};

/* `name` is a folder, or else a hub id: org/name, optionally with @revision. */
pare_status hub_locate(struct model_location *location, const char *name, enum hub_files files,
                       const pare_reporter *reporter);

#endif
