#include "pipeline/fingerprint.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <omp.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/report.h"
#include "store/folder.h"
#include "store/hub.h"

#define CHUNK_BYTES MIB
#define SHOWN_BYTES GIB /* smaller files are read before a bar could be */
#define MAX_FOLDER_DEPTH 32

static struct hash spelled(XXH128_hash_t bits) {
    struct hash hash;
    snprintf(hash.text, sizeof hash.text, "%016" PRIx64 "%016" PRIx64, bits.high64, bits.low64);
    return hash;
}

struct hash hash_of_text(const char *text) {
    return spelled(XXH3_128bits(text, strlen(text)));
}

pare_status hash_of_json(struct hash *hash, const json_t *value) {
    char *text = json_dumps(value, JSON_SORT_KEYS | JSON_COMPACT);
    if (!text)
        return fail(PARE_NO_MEMORY, "out of memory while hashing");
    *hash = hash_of_text(text);
    free(text);
    return PARE_OK;
}

int plan_interruption(const struct plan *plan) {
    int signal = plan->options->interruption ? plan->options->interruption() : 0;
    if (!plan->options->job)
        return signal;
    double now = omp_get_wtime();
    if (plan->has_deadline && now >= plan->kill_time)
        return SIGKILL;
    /* A job may be told more than once, and whoever cancels it has the last word anyway. */
    return signal || (plan->has_deadline && now >= plan->stop_time) ? SIGTERM : 0;
}

static pare_status hash_bytes(struct hash *hash, const struct plan *plan, int fd, uint64_t size,
                              const char *path) {
    char *chunk;
    TRY(ALLOC(chunk, size_min(size, CHUNK_BYTES)));
    /* Each chunk's hash seeds the next, and is added to the sum with all its bits. */
    XXH128_hash_t sum = {size, 0};
    pare_status status = PARE_OK;
    for (uint64_t done = 0; status == PARE_OK && done < size;) {
        size_t count = size_min(size - done, CHUNK_BYTES);
        status = plan_interruption(plan) ? fail(PARE_CANCELLED, "stopped while reading %s", path)
                                         : file_read_at(fd, chunk, count, done, path);
        XXH128_hash_t bits = XXH3_128bits_withSeed(chunk, count, sum.low64);
        sum = (XXH128_hash_t){sum.low64 + bits.low64, sum.high64 + bits.high64};
        done += count;
        if (status == PARE_OK && size >= SHOWN_BYTES)
            status = report_progress(plan->reporter, "hashing", "bytes", done, size);
    }
    mem_free(chunk);
    *hash = spelled(sum);
    return status;
}

/* Several tasks read the same model, and once is enough while its inode has not changed. */
static pare_status hash_file(struct hash *hash, struct plan *plan, const char *path,
                             const struct stat *info) {
    char stamp[128];
    snprintf(stamp, sizeof stamp, "%jx %jx %jx %jx.%lx", (uintmax_t)info->st_dev,
             (uintmax_t)info->st_ino, (uintmax_t)info->st_size, (uintmax_t)info->st_ctim.tv_sec,
             info->st_ctim.tv_nsec);
    const char *known = json_string_value(json_object_get(plan->hashes, stamp));
    if (known) {
        memcpy(hash->text, known, sizeof hash->text);
        return PARE_OK;
    }
    /* Clocks of file systems are coarse: a young file could change again and keep its stamp. */
    bool settled = time(NULL) - info->st_ctim.tv_sec > 2;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno("cannot open %s", path);
    pare_status status = hash_bytes(hash, plan, fd, (uint64_t)info->st_size, path);
    close(fd);
    TRY(status);
    return settled ? json_put(plan->hashes, stamp, json_string(hash->text)) : PARE_OK;
}

struct listing {
    struct plan *plan;
    const struct task *owner; /* of the output that is being hashed, if it is one */
    size_t depth;
    json_t *hashes; /* by the hash of each name, which need not be UTF-8 */
};

static pare_status hash_folder(struct hash *hash, struct listing listing, const char *path);

static bool is_left_out(const struct listing *listing, const char *path, const char *name) {
    static const char *const litter[] = {".git", ".cache", ".DS_Store", "__pycache__", NULL};
    const struct plan *plan = listing->plan;
    const json_t *producer = json_object_get(plan->producers, path);
    return key_is_among(name, litter) || strcmp(path, plan->folder) == 0 ||
           (producer && &plan->tasks[json_integer_value(producer)] != listing->owner);
}

static pare_status list_entry(void *user, const char *path, const char *name,
                              const struct stat *link) {
    struct listing *listing = user;
    struct stat info = *link;
    struct hash hash = {""}; /* a broken link or a pipe counts by its name */
    if (is_left_out(listing, path, name))
        return PARE_OK;
    if (S_ISLNK(link->st_mode) && stat(path, &info) != 0)
        info = *link;
    if (S_ISREG(info.st_mode))
        TRY(hash_file(&hash, listing->plan, path, &info));
    else if (S_ISDIR(info.st_mode))
        TRY(hash_folder(&hash, *listing, path));
    return json_put(listing->hashes, hash_of_text(name).text, json_string(hash.text));
}

static pare_status hash_folder(struct hash *hash, struct listing listing, const char *path) {
    if (++listing.depth > MAX_FOLDER_DEPTH)
        return fail(PARE_BAD_INPUT,
                    "folders are nested more than %d deep, or a link leads in a "
                    "circle, at %s",
                    MAX_FOLDER_DEPTH, path);
    listing.hashes = json_object();
    pare_status status = folder_visit(path, list_entry, &listing);
    if (status == PARE_OK)
        status = hash_of_json(hash, listing.hashes);
    json_decref(listing.hashes);
    return status;
}

pare_status hash_of_path(struct hash *hash, struct plan *plan, const char *path) {
    struct stat info;
    if (stat(path, &info) != 0)
        return errno == ENOENT ? fail(PARE_NOT_FOUND, "%s does not exist", path)
                               : fail_errno("cannot read %s", path);
    if (S_ISREG(info.st_mode))
        return hash_file(hash, plan, path, &info);
    if (!S_ISDIR(info.st_mode))
        return fail(PARE_BAD_INPUT, "%s is neither a file nor a folder", path);
    const json_t *producer = json_object_get(plan->producers, path);
    const struct task *owner = producer ? &plan->tasks[json_integer_value(producer)] : NULL;
    return hash_folder(hash, (struct listing){.plan = plan, .owner = owner}, path);
}

pare_status hub_revision(const char **revision, struct plan *plan, const char *name) {
    struct hash key = hash_of_text(name);
    if (!json_object_get(plan->revisions, key.text)) {
        struct model_location location;
        TRY(hub_locate(&location, name, HUB_WITHOUT_WEIGHTS, NULL, plan->reporter));
        TRY(json_put(plan->revisions, key.text, json_string(location.revision)));
    }
    *revision = json_string_value(json_object_get(plan->revisions, key.text));
    return PARE_OK;
}
