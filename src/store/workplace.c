/* Besides its job's progress, the folder holds:
 *
 * - pare.lock, held for the whole run. It also marks the folder as pare's: made first, removed
 *   last.
 * - job.json, the parts that were bound. Progress counts only beside this file, so removing it
 *   throws all progress away in one step.
 * - Shelves of text. Their names say what they hold, so they stay when the job changes.
 */
#include "store/workplace.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json_guard.h"
#include "base/memory.h"
#include "base/report.h"
#include "store/destination.h"
#include "store/folder.h"
#include "store/identity.h"
#include "store/lock.h"
#include "store/output.h"
#include "store/shelf.h"

#define LOCK_NAME "pare.lock"
#define JOB_NAME "job.json"
#define NEXT_JOB_NAME "job.json.next"
#define MAX_JOB_BYTES (16 * MIB)

enum {
    JOB_VERSION = 1
};

struct workplace {
    char folder[PATH_MAX], lock_path[PATH_MAX], job_path[PATH_MAX];
    char first_existing[PATH_MAX]; /* the folders below this one are our making */
    bool restart, owned;
    const pare_reporter *reporter;
    struct lock lock;
    json_t *stored; /* the parts in job.json */
    json_t *bound;  /* those that this process has bound */
};

struct contents {
    bool any, marked, progress;
};

static pare_status note_entry(void *user, const char *path, const char *name,
                              const struct stat *info) {
    (void)path, (void)info;
    struct contents *contents = user;
    contents->any = true;
    if (strcmp(name, LOCK_NAME) == 0)
        contents->marked = true;
    else if (strcmp(name, JOB_NAME) != 0 && strcmp(name, NEXT_JOB_NAME) != 0)
        contents->progress = true;
    return PARE_OK;
}

static pare_status claim(struct workplace *workplace, bool may_repeat) {
    const char *folder = workplace->folder;
    TRY(folder_make_parents(folder));
    bool created = mkdir(folder, 0777) == 0;
    struct stat info;
    if ((!created && errno != EEXIST) || lstat(folder, &info) != 0)
        return fail_errno("cannot create %s", folder);
    struct contents contents = {0};
    if (S_ISDIR(info.st_mode))
        TRY(folder_visit(folder, note_entry, &contents));
    /* An empty folder may be that of a run that was killed before it could mark it. */
    if (!S_ISDIR(info.st_mode) || (contents.any && !contents.marked))
        return fail(PARE_BAD_INPUT,
                    "%s is where this job keeps its progress, but pare did not make it; move it, "
                    "or choose another output",
                    folder);

    pare_status status = lock_try(&workplace->lock, workplace->lock_path);
    /* Another run has removed it meanwhile, on its way out. */
    if (status != PARE_OK && may_repeat && !path_is_folder(folder))
        return claim(workplace, false);
    TRY(status);
    if (workplace->lock.state == LOCK_BUSY)
        return fail(PARE_IO_ERROR,
                    "another run is working in %s; wait for it, or choose another output", folder);
    if (workplace->lock.state == LOCK_UNSUPPORTED && !created)
        report(workplace->reporter, PARE_WARNING,
               "this file system has no locks; make sure that no other run is working in %s",
               folder);
    workplace->owned = true;
    return PARE_OK;
}

static pare_status remove_entry(void *keeps_text, const char *path, const char *name,
                                const struct stat *info) {
    (void)info;
    bool is_text = strncmp(name, TEXT_STAGE "-", sizeof TEXT_STAGE) == 0;
    return strcmp(name, LOCK_NAME) == 0 || (is_text && *(bool *)keeps_text) ? PARE_OK
                                                                            : folder_remove(path);
}

static pare_status discard(struct workplace *workplace, bool keeps_text) {
    json_object_clear(workplace->stored);
    if (unlink(workplace->job_path) == 0)
        TRY(folder_sync(workplace->folder));
    return folder_visit(workplace->folder, remove_entry, &keeps_text);
}

static pare_status discard_progress(struct workplace *workplace) {
    return discard(workplace, true);
}

static pare_status read_job(struct workplace *workplace) {
    json_t *job;
    TRY(json_read_object(&job, workplace->job_path, MAX_JOB_BYTES));
    bool known = json_integer_value(json_field(job, "version")) == JOB_VERSION &&
                 json_object_update(workplace->stored, json_field(job, "parts")) == 0 &&
                 json_object_size(workplace->stored) > 0;
    json_decref(job);
    TRY(json_check_memory());
    if (!known)
        return fail(PARE_BAD_INPUT, "%s is damaged, or from a newer pare", workplace->job_path);
    return PARE_OK;
}

pare_status workplace_name(char folder[static PATH_MAX], const char *output) {
    char path[PATH_MAX];
    TRY(destination_resolve(path, output));
    return path_format(folder, "%s" WORKPLACE_SUFFIX, path);
}

static pare_status open_workplace(struct workplace *workplace, const char *output) {
    TRY(workplace_name(workplace->folder, output));
    TRY(path_join(workplace->lock_path, workplace->folder, LOCK_NAME));
    TRY(path_join(workplace->job_path, workplace->folder, JOB_NAME));
    if (!(workplace->stored = json_object()) || !(workplace->bound = json_object()))
        return fail(PARE_NO_MEMORY, "out of memory");
    folder_first_existing(workplace->first_existing, workplace->folder);
    TRY(claim(workplace, true));

    struct contents contents = {0};
    TRY(folder_visit(workplace->folder, note_entry, &contents));
    if (!contents.progress || !path_is_file(workplace->job_path))
        return discard_progress(workplace);
    pare_status status = read_job(workplace);
    if (status != PARE_BAD_INPUT)
        return status;
    if (!workplace->restart)
        return error_within(status, "cannot resume (--overwrite starts afresh)");
    report(workplace->reporter, PARE_NOTE, "starting afresh: %s", pare_error_message());
    return discard_progress(workplace);
}

pare_status workplace_open(struct workplace **opened, const char *output, bool restart,
                           const pare_reporter *reporter) {
    TRY(ALLOC(*opened, 1));
    (*opened)->restart = restart;
    (*opened)->reporter = reporter;
    pare_status status = open_workplace(*opened, output);
    if (status != PARE_OK) {
        workplace_close(*opened);
        *opened = NULL;
    }
    return status;
}

const char *workplace_folder(const struct workplace *workplace) {
    return workplace->folder;
}

pare_status workplace_check_inputs(const char *output, const char *const *inputs, size_t count) {
    char folder[PATH_MAX];
    TRY(destination_resolve(folder, output));
    TRY(destination_check_inputs(folder, inputs, count));
    TRY(workplace_name(folder, output));
    return destination_check_inputs(folder, inputs, count);
}

static bool is_another_job(struct difference *first, const struct workplace *workplace,
                           const char *part, const json_t *identity) {
    const json_t *stored = json_object_get(workplace->stored, part);
    if (stored)
        return progress_differs(first, stored, identity);
    /* A run may be killed before it binds a part, but it cannot have bound others in its place. */
    snprintf(first->text, sizeof first->text, "it was another command");
    return json_object_size(workplace->stored) > json_object_size(workplace->bound);
}

static pare_status write_job(struct workplace *workplace) {
    char next[PATH_MAX];
    TRY(path_join(next, workplace->folder, NEXT_JOB_NAME));
    TRY(folder_remove(next));
    json_t *job = json_pack("{s:i, s:O}", "version", JOB_VERSION, "parts", workplace->bound);
    pare_status status = json_write(next, job);
    json_decref(job);
    TRY(file_publish(next, status, workplace->job_path));
    if (json_object_update(workplace->stored, workplace->bound) != 0)
        return fail(PARE_NO_MEMORY, "out of memory");
    return folder_sync(workplace->folder);
}

static pare_status displace_other_job(struct workplace *workplace, const char *part,
                                      const json_t *identity) {
    struct difference first;
    if (!is_another_job(&first, workplace, part, identity))
        return PARE_OK;
    if (!workplace->restart)
        return fail(PARE_BAD_INPUT,
                    "%s holds the progress of another job: %s; repeat that job to finish it, "
                    "or pass --overwrite to start afresh",
                    workplace->folder, first.text);
    report(workplace->reporter, PARE_NOTE,
           "starting afresh, since %s held the progress of another job: %s", workplace->folder,
           first.text);
    return discard_progress(workplace);
}

pare_status workplace_reserve(struct workplace *workplace, const char *part) {
    return displace_other_job(workplace, part, json_object_get(workplace->stored, part));
}

pare_status workplace_bind(struct workplace *workplace, const char *part, const json_t *identity) {
    TRY(displace_other_job(workplace, part, identity));
    if (leaves_gpu_precision(json_object_get(workplace->stored, part), identity))
        report(workplace->reporter, PARE_WARNING, "going on in %s from what a GPU began in bf16",
               json_text(json_field(identity, "precision")));
    TRY(json_put(workplace->bound, part, json_deep_copy(identity)));
    return json_object_get(workplace->stored, part) ? PARE_OK : write_job(workplace);
}

pare_status workplace_take_over(struct workplace *workplace, const char *part,
                                const json_t *identity) {
    workplace->restart |= json_object_get(workplace->stored, part) != NULL;
    return workplace_bind(workplace, part, identity);
}

pare_status workplace_remove(struct workplace *workplace) {
    TRY(discard(workplace, false));
    unlink(workplace->lock_path);
    lock_release(&workplace->lock); /* first, since NFS keeps a name for a file that is open */
    rmdir(workplace->folder);
    workplace->owned = false;
    return PARE_OK;
}

void workplace_explain_stop(const struct workplace *workplace, pare_status status) {
    char message[PATH_MAX];
    struct contents contents = {0};
    if (!workplace || status != PARE_CANCELLED)
        return;
    snprintf(message, sizeof message, "%s", pare_error_message());
    if (folder_visit(workplace->folder, note_entry, &contents) == PARE_OK && contents.progress)
        error_set("%s; the same command goes on from what %s holds", message, workplace->folder);
}

static void remove_if_idle(struct workplace *workplace) {
    /* The caller may be about to read the message of the failure that brought us here. */
    char message[PATH_MAX];
    snprintf(message, sizeof message, "%s", pare_error_message());
    struct contents contents = {0};
    if (folder_visit(workplace->folder, note_entry, &contents) != PARE_OK ||
        (!contents.progress && workplace_remove(workplace) != PARE_OK))
        error_set("%s", message);
}

void workplace_close(struct workplace *workplace) {
    if (!workplace)
        return;
    if (workplace->owned)
        remove_if_idle(workplace);
    lock_release(&workplace->lock);
    if (workplace->first_existing[0]) {
        path_to_parent(workplace->folder);
        folder_remove_empty(workplace->folder, workplace->first_existing);
    }
    json_decref(workplace->stored);
    json_decref(workplace->bound);
    mem_free(workplace);
}

void workplace_sweep(const char *output, const char *part, const json_t *identity) {
    char folder[PATH_MAX];
    struct workplace *workplace;
    if (workplace_name(folder, output) != PARE_OK || !path_is_folder(folder) ||
        workplace_open(&workplace, output, false, NULL) != PARE_OK)
        return;
    if (workplace_bind(workplace, part, identity) == PARE_OK) {
        /* Beginning an output clears the staging folder of a killed run. */
        struct output *staging;
        if (output_begin(&staging, &(struct output_request){.path = output, .overwrite = true}) ==
            PARE_OK)
            output_close(staging);
        workplace_remove(workplace);
    }
    workplace_close(workplace);
}
