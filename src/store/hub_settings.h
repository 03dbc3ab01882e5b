/* The environment variables of Hugging Face's own client, read by its rules. */
#ifndef PARE_STORE_HUB_SETTINGS_H
#define PARE_STORE_HUB_SETTINGS_H

#include "base/file.h"

struct hub_settings {
    char cache[PATH_MAX];
    char endpoint[PATH_MAX]; /* without a trailing slash */
    char token[4096];        /* empty if there is none */
    const char *ca_bundle;   /* NULL for the system's certificates */
    long timeout_seconds;    /* of silence from a server */
    bool offline;
};

pare_status hub_settings_read(struct hub_settings *settings);

#endif
