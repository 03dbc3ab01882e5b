#include "store/hub_cache.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "store/folder.h"

bool is_hex(const char *text, size_t digits) {
    return strspn(text, "0123456789abcdef") == digits && !text[digits];
}

pare_status hub_cache_open(struct hub_cache *cache, const char *folder, const char *kind,
                           const char *repository) {
    int owner = (int)strcspn(repository, "/");
    const char *name = repository + owner + 1;
    TRY(path_format(cache->root, "%s/%ss--%.*s--%s", folder, kind, owner, repository, name));
    return path_format(cache->locks, "%s/.locks/%ss--%.*s--%s", folder, kind, owner, repository,
                       name);
}

pare_status hub_cache_blob(struct blob_paths *paths, const struct hub_cache *cache,
                           const char *id) {
    TRY(path_format(paths->whole, "%s/blobs/%s", cache->root, id));
    TRY(path_format(paths->partial, "%s.incomplete", paths->whole));
    return path_format(paths->lock, "%s/%s.lock", cache->locks, id);
}

pare_status hub_cache_snapshot(char folder[static PATH_MAX], const struct hub_cache *cache,
                               const char *commit) {
    return path_format(folder, "%s/snapshots/%s", cache->root, commit);
}

pare_status hub_cache_link(const struct hub_cache *cache, const char *commit, const char *file,
                           const char *id) {
    char link[PATH_MAX], target[PATH_MAX], shallower[PATH_MAX];
    TRY(path_format(link, "%s/snapshots/%s/%s", cache->root, commit, file));
    if (path_is_file(link))
        return PARE_OK;
    TRY(path_format(target, "../../blobs/%s", id));
    for (const char *slash = file; (slash = strchr(slash, '/')); slash++) {
        memcpy(shallower, target, PATH_MAX);
        TRY(path_join(target, "..", shallower));
    }
    TRY(folder_make_parents(link));
    unlink(link); /* a broken link, if anything */
    if (symlink(target, link) == 0 || errno == EEXIST)
        return PARE_OK;
    if (errno != EPERM && errno != EOPNOTSUPP)
        return fail_errno("cannot create %s", link);

    /* This file system has no links. Like huggingface_hub, put the file itself in the snapshot. */
    struct blob_paths blob;
    TRY(hub_cache_blob(&blob, cache, id));
    return rename(blob.whole, link) == 0 ? PARE_OK : fail_errno("cannot create %s", link);
}

bool hub_cache_read_ref(char commit[static COMMIT_DIGITS + 1], const struct hub_cache *cache,
                        const char *revision) {
    if (is_hex(revision, COMMIT_DIGITS)) {
        memcpy(commit, revision, COMMIT_DIGITS + 1);
        return true;
    }
    /* Read and not mapped, since other clients rewrite this file in place. */
    char path[PATH_MAX];
    FILE *file = NULL;
    if (path_format(path, "%s/refs/%s", cache->root, revision) != PARE_OK ||
        !(file = fopen(path, "re")))
        return false;
    commit[fread(commit, 1, COMMIT_DIGITS, file)] = '\0';
    fclose(file);
    return is_hex(commit, COMMIT_DIGITS);
}

pare_status hub_cache_write_ref(const struct hub_cache *cache, const char *revision,
                                const char *commit) {
    char known[COMMIT_DIGITS + 1];
    if (hub_cache_read_ref(known, cache, revision) && strcmp(known, commit) == 0)
        return PARE_OK;
    char path[PATH_MAX], temporary[PATH_MAX];
    TRY(path_format(path, "%s/refs/%s", cache->root, revision));
    /* Not in refs/, where other tools would take a leftover for a branch. A process id
     * would repeat among the machines and containers that share a cache. */
    uint64_t nonce;
    if (getentropy(&nonce, sizeof nonce) != 0)
        return fail_errno("cannot name a temporary file in %s", cache->root);
    TRY(path_format(temporary, "%s/.ref-%016llx", cache->root, (unsigned long long)nonce));
    TRY(folder_make_parents(path));
    return file_publish(temporary, file_write(temporary, commit, COMMIT_DIGITS), path);
}
