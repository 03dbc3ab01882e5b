/* The documents that a model wrote, kept on a shelf. Writing them can take longer than all that is
 * done with them, so a repeated job reads them back. */
#ifndef PARE_MODEL_MANUSCRIPT_H
#define PARE_MODEL_MANUSCRIPT_H

#include "model/generation.h"
#include "store/shelf.h"

/* Zeroed, it may be closed, by closing its shelf. */
struct manuscript {
    const struct generation *generation;
    struct shelf shelf;
    char path[PATH_MAX];
    struct rows documents; /* the caller's to free */
    bool is_saved;
};

/* Fills `documents` if a run of this generation saved them under `root`. */
pare_status manuscript_open(struct manuscript *manuscript, const char *root,
                            const struct generation *generation);

pare_status manuscript_save(struct manuscript *manuscript);

#endif
