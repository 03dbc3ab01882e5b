/* A model or a dataset of the hub: its id, and the commit and the files that this stands for. */
#ifndef PARE_STORE_HUB_REPOSITORY_H
#define PARE_STORE_HUB_REPOSITORY_H

#include "store/hub_download.h"

/* Set the source's reporter, and zero the rest. */
struct hub_repository {
    const char *name, *revision;
    struct hub_settings settings;
    struct hub_source source;
    json_t *offered; /* file names, as the keys of an object */
    char *listing;
    size_t listing_size, listing_capacity;
};

/* org/name, optionally with @revision. */
bool is_hub_id(const char *name);

/* Borrows `name`, which is such an id. Asks no server. */
pare_status hub_repository_open(struct hub_repository *hub, const char *kind, const char *name);
void hub_repository_close(struct hub_repository *hub);

/* Asks the hub for the revision's commit, and the names of its files. */
pare_status hub_repository_list(struct hub_repository *hub, bool no_retries);

/* Notes that commit in the cache, for use offline. */
void hub_repository_remember(const struct hub_repository *hub);

#endif
