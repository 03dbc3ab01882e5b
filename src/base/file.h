/* Files and paths. Every error names its file. */
#ifndef PARE_BASE_FILE_H
#define PARE_BASE_FILE_H

#include <limits.h>
#include <stddef.h>

#include "base/error.h"

PRINTF_LIKE(2) pare_status path_format(char path[static PATH_MAX], const char *format, ...);
pare_status path_join(char path[static PATH_MAX], const char *folder, const char *name);

/* Whether a name taken from a file or a server stays inside the folder it is joined to: it is
 * relative, and no part of it is empty, "." or "..". */
bool path_stays_inside(const char *name);

/* Both follow symbolic links. */
bool path_is_file(const char *path);
bool path_is_folder(const char *path);

/* A whole regular file, read-only. A zeroed mapping is empty and may be closed. */
struct mapping {
    const uint8_t *data;
    size_t size;
};

pare_status mapping_open(struct mapping *mapping, const char *path);
void mapping_close(struct mapping *mapping);
bool mapping_begins_with(const struct mapping *mapping, const char *text);

/* What a clone made without Git LFS holds in place of a large file. */
bool mapping_is_lfs_pointer(const struct mapping *mapping);

/* Transfer exactly `size` bytes. `path` serves the error message. */
pare_status file_read_at(int fd, void *data, size_t size, uint64_t offset, const char *path);
pare_status file_write_at(int fd, const void *data, size_t size, uint64_t offset, const char *path);

/* Creates a file that must not exist yet. */
pare_status file_create(int *fd, const char *path);

/* Creates a file in TMPDIR that vanishes when it is closed. `purpose` serves the error message. */
pare_status file_create_nameless(int *fd, const char *purpose);

/* Ends a file_create: syncs if `status` is PARE_OK, closes in any case, and returns the first
 * failure. */
pare_status file_finish(int fd, pare_status status, const char *path);

/* Create, write and finish in one. */
pare_status file_write(const char *path, const void *data, size_t size);
pare_status file_copy(const char *to, const char *from);

/* A file that must appear whole is written as a draft. This also removes one that a kill left. */
pare_status file_name_draft(char draft[static PATH_MAX], const char *path);

/* Moves the draft to `path` if `status` is PARE_OK, and else removes it. Returns the first failure.
 */
pare_status file_publish(const char *draft, pare_status status, const char *path);

#endif
