/* From a model's name to a local folder, downloading into the standard Hugging Face cache. */
#ifndef PARE_STORE_HUB_H
#define PARE_STORE_HUB_H

#include "base/file.h"

enum hub_files {
    HUB_WITHOUT_WEIGHTS, /* config, tokenizer, template and generation files */
    HUB_WITH_WEIGHTS,
};

struct model_location {
    char folder[PATH_MAX]; /* or a GGUF file, which stands for a whole folder */
    char revision[41];     /* the hub's commit; empty for a local folder */
};

/* May refuse a model before its weights are downloaded. By then the location is set, and the other
 * files are there. It is not asked where nothing can be downloaded. */
struct hub_gate {
    pare_status (*check)(struct hub_gate *);
};

/* `name` is a folder or a GGUF file, or else a hub id: org/name, optionally with @revision. `gate`
 * may be NULL. */
pare_status hub_locate(struct model_location *location, const char *name, enum hub_files files,
                       struct hub_gate *gate, const pare_reporter *reporter);

#endif
