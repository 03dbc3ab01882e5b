/* The folder of one stage of work, named after all that decides its contents. Any run with the same
 * identity finds it again, and goes on from what it holds. One process takes it at a time. */
#ifndef PARE_STORE_SHELF_H
#define PARE_STORE_SHELF_H

#include "base/file.h"
#include "base/json.h"
#include "store/lock.h"

/* Part of every name. It must rise when a stage would store other results for the same identity. */
#define SHELF_VERSION 1

/* Text that a model writes. It is part of what a job is, and so comes before the job is bound. */
#define TEXT_STAGE "text"

/* Zeroed, it may be closed. */
struct shelf {
    char folder[PATH_MAX];
    json_t *manifest;
    json_t *notes; /* the manifest's object of small results */
    struct lock lock;
};

/* Names the folder. `identity` is taken over, and may be NULL if memory was short. On failure too,
 * the shelf is to be closed. */
pare_status shelf_locate(struct shelf *shelf, const char *root, const char *stage,
                         json_t *identity);

/* Makes the folder or reads its notes. Waits while another process has taken it. */
pare_status shelf_take(struct shelf *shelf, const pare_reporter *reporter);

/* Replaces manifest.json in one step. */
pare_status shelf_save(const struct shelf *shelf);

/* Returns `status`. The folder's name stays valid. */
pare_status shelf_close(struct shelf *shelf, pare_status status);

#endif
