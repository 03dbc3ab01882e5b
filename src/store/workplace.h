/* The folder OUT.partial, where a long job keeps its progress until OUT appears. It outlives a
 * killed process, so that the same command goes on from there. One process holds it at a time. */
#ifndef PARE_STORE_WORKPLACE_H
#define PARE_STORE_WORKPLACE_H

#include "base/file.h"
#include "base/json.h"

#define WORKPLACE_SUFFIX ".partial"

struct workplace;

/* `output` is the job's output as the user named it. With `restart`, another job's progress is
 * thrown away, with a note, where workplace_bind would refuse. Refuses a folder with anything in it
 * that pare did not make. */
pare_status workplace_open(struct workplace **opened, const char *output, bool restart,
                           const pare_reporter *reporter);

pare_status workplace_name(char folder[static PATH_MAX], const char *output);
const char *workplace_folder(const struct workplace *workplace);

/* Before opening: fails if an input lies in the output or in this folder, as both are going to be
 * deleted. NULL entries are skipped. The disk stays as it is. */
pare_status workplace_check_inputs(const char *output, const char *const *inputs, size_t count);

/* Says what the job is, in one or more named parts, each an identity. Fails, naming a key that
 * differs, if the folder holds the progress of another job. Bind a part before saving anything that
 * depends on it, and the parts always in one order. */
pare_status workplace_bind(struct workplace *workplace, const char *part, const json_t *identity);

/* For a job that must work before it can say what it is: fails as binding its first part would, if
 * the progress is another command's. */
pare_status workplace_reserve(struct workplace *workplace, const char *part);

/* As workplace_bind, but another job that has a part of this name gives way, with a note. */
pare_status workplace_take_over(struct workplace *workplace, const char *part,
                                const json_t *identity);

/* For when the output has appeared. The workplace must still be closed. */
pare_status workplace_remove(struct workplace *workplace);

/* If the job was cancelled with some progress, its message says so. Accepts NULL. */
void workplace_explain_stop(const struct workplace *workplace, pare_status status);

/* Also removes a folder that holds no progress: nothing but what workplace_bind wrote. Accepts
 * NULL. */
void workplace_close(struct workplace *workplace);

/* For a job that finds its output finished: removes what a kill just after publishing left behind.
 * It leaves alone the progress of a job whose first part differs, and one that is running. */
void workplace_sweep(const char *output, const char *part, const json_t *identity);

#endif
