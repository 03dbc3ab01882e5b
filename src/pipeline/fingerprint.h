/* Hashes of what a task reads and writes: contents, never times. */
#ifndef PARE_PIPELINE_FINGERPRINT_H
#define PARE_PIPELINE_FINGERPRINT_H

#include "pipeline/plan.h"

/* XXH3's 128 bits, in hexadecimal. */
struct hash {
    char text[33];
};

struct hash hash_of_text(const char *text);

/* The order of keys does not matter. */
pare_status hash_of_json(struct hash *hash, const json_t *value);

/* Of a file's bytes, or of the names and bytes in a folder, through links. The run's folder and the
 * outputs that lie deeper in it do not count. */
pare_status hash_of_path(struct hash *hash, struct plan *plan, const char *path);

/* The commit that a hub id stands for. Each id is looked up once. */
pare_status hub_revision(const char **revision, struct plan *plan, const char *name);

/* The signal that asks the run to stop, or 0. A batch job's time limit counts as one. */
int plan_interruption(const struct plan *plan);

#endif
