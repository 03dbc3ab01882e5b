/* Operations on whole folders. None follows a symbolic link found inside one. */
#ifndef PARE_STORE_FOLDER_H
#define PARE_STORE_FOLDER_H

#include <sys/stat.h>

#include "base/file.h"

/* Cuts the last part off a path without a trailing slash; "/" is its own parent. */
void path_to_parent(char *path);

static inline bool same_inode(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Creates the folders that lead to `path`. */
pare_status folder_make_parents(const char *path);

/* The nearest of the absolute `folder` and its ancestors that exists. */
void folder_first_existing(char existing[static PATH_MAX], const char *folder);

/* Removes the empty folders from `folder` up to, but without, its ancestor `existing`. */
void folder_remove_empty(const char *folder, const char *existing);

/* Calls `visit` for each entry, with what lstat says of it, until one call fails. */
typedef pare_status folder_visitor(void *user, const char *path, const char *name,
                                   const struct stat *info);
pare_status folder_visit(const char *folder, folder_visitor *visit, void *user);

/* Of the files in a folder and below it, as far as they can be seen. */
uint64_t folder_bytes(const char *folder);

/* Removes a folder with all that it holds, unless that lies on another file system. A path that
 * does not exist is no error. */
pare_status folder_remove(const char *path);

/* Makes the folder's list of entries durable; the second form also that of each folder in it. */
pare_status folder_sync(const char *folder);
pare_status folder_sync_tree(const char *folder);

/* Fails if the file system that holds `folder` has fewer than `bytes` free. `purpose` names what
 * needs them. */
pare_status folder_check_space(const char *folder, uint64_t bytes, const char *purpose);

#endif
