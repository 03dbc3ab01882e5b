/* The folder of one stage of work, named after all that decides its contents. Any run with the same
 * identity finds it again, and goes on from what it holds. One process has it open at a time. */
#ifndef PARE_STORE_SHELF_H
#define PARE_STORE_SHELF_H

#include "base/file.h"
#include "base/json.h"
#include "store/lock.h"

/* Part of every name. It must rise when a stage would store other results for the same identity. */
#define SHELF_VERSION 1

/* Zeroed, it may be closed. */
struct shelf {
    char folder[PATH_MAX];
    json_t *manifest;
    json_t *notes; /* the manifest's object of small results */
    struct lock lock;
};

/* Waits while another process has it open. `identity` is taken over, and may be NULL if memory was
 * short. On failure too, the shelf is to be closed. */
pare_status shelf_open(struct shelf *shelf, const char *root, const char *stage, json_t *identity,
                       const pare_reporter *reporter);

/* Replaces manifest.json in one step. */
pare_status shelf_save(const struct shelf *shelf);

/* Returns `status`. The folder's name stays valid. */
pare_status shelf_close(struct shelf *shelf, pare_status status);

#endif
