/* The folder OUT.partial, where a long job keeps its progress until OUT appears. It outlives a
 * killed process, so that the same command goes on from there. One process holds it at a time. */
#ifndef PARE_STORE_WORKPLACE_H
#define PARE_STORE_WORKPLACE_H

#include "base/file.h"
#include "base/json.h"

struct workplace;

/* `output` is the job's output as the user named it. With `restart`, another job's progress is
 * thrown away, with a note, where workplace_bind would refuse. */
pare_status workplace_open(struct workplace **opened, const char *output, bool restart,
                           const pare_reporter *reporter);

const char *workplace_folder(const struct workplace *workplace);

/* Says what the job is, in one or more named parts: flat objects of its options, and of hashes of
 * its inputs. Fails, naming a key that differs, if the folder holds the progress of another job. */
pare_status workplace_bind(struct workplace *workplace, const char *part, const json_t *identity);

/* For when the output has appeared. */
pare_status workplace_remove(struct workplace *workplace);

/* Also removes a folder that holds no progress: nothing but what workplace_bind wrote. Accepts
 * NULL. */
void workplace_close(struct workplace *workplace);

#endif
