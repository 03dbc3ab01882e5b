#include "store/hub.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "store/folder.h"
#include "store/hub_repository.h"
#include "store/model_files.h"
#include "store/shard_index.h"
#include "store/workplace.h"

#define CONFIG "config.json"
#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"

struct lookup {
    struct hub_repository hub;
    bool with_weights;
    struct hub_gate *gate;
    json_t *wanted; /* file names, as the keys of an object */
};

static bool snapshot_has(const char *snapshot, const char *file) {
    char path[PATH_MAX];
    return path_join(path, snapshot, file) == PARE_OK && path_is_file(path);
}

/* Makes `names` the weight files of a snapshot: those in its index, if it has one. */
static pare_status list_weights(json_t *names, const char *snapshot) {
    json_object_clear(names);
    if (!snapshot_has(snapshot, INDEX))
        return json_put(names, WEIGHTS, json_true());
    char path[PATH_MAX];
    struct shard_index index;
    TRY(path_join(path, snapshot, INDEX));
    pare_status status = shard_index_read(&index, path);
    if (status == PARE_OK && json_object_update(names, index.shards) != 0)
        status = fail(PARE_NO_MEMORY, "out of memory while reading %s", path);
    shard_index_close(&index);
    return status;
}

/* Succeeds if the cache alone can serve the request. */
static pare_status find_cached(struct lookup *lookup, struct model_location *location) {
    const struct hub_cache *cache = &lookup->hub.source.cache;
    if (!hub_cache_read_ref(location->revision, cache, lookup->hub.revision))
        return fail(PARE_NOT_FOUND, "it is not in the cache %s", lookup->hub.settings.cache);
    TRY(hub_cache_snapshot(location->folder, cache, location->revision));
    json_object_clear(lookup->wanted);
    if (lookup->with_weights)
        TRY(list_weights(lookup->wanted, location->folder));
    TRY(json_put(lookup->wanted, CONFIG, json_true()));
    const char *file;
    json_t *unused;
    json_object_foreach(lookup->wanted, file, unused) {
        if (!snapshot_has(location->folder, file))
            return fail(PARE_NOT_FOUND, "the cache %s lacks its %s", lookup->hub.settings.cache,
                        file);
    }
    return PARE_OK;
}

static bool offers(const struct lookup *lookup, const char *file) {
    return json_object_get(lookup->hub.offered, file) != NULL;
}

static pare_status choose_support_files(struct lookup *lookup) {
    if (!offers(lookup, CONFIG))
        return fail(PARE_UNSUPPORTED, "%s has no " CONFIG ", so it is not a transformers model",
                    lookup->hub.name);
    if (lookup->with_weights && !offers(lookup, INDEX) && !offers(lookup, WEIGHTS))
        return fail(PARE_UNSUPPORTED,
                    "%s has no " WEIGHTS "; if it has pytorch_model.bin, load it in transformers "
                    "and call save_pretrained",
                    lookup->hub.name);
    json_object_clear(lookup->wanted);
    const char *file;
    json_t *unused;
    json_object_foreach(lookup->hub.offered, file, unused) {
        if (is_companion(file) || strcmp(file, "hf_quant_config.json") == 0 ||
            strcmp(file, "pare/manifest.json") == 0)
            TRY(json_put(lookup->wanted, file, json_true()));
    }
    if (lookup->with_weights && offers(lookup, INDEX))
        TRY(json_put(lookup->wanted, INDEX, json_true()));
    /* Last, because find_cached takes it to mean that the others are there. */
    return json_put(lookup->wanted, CONFIG, json_true());
}

static pare_status download_weights(struct lookup *lookup, const char *snapshot) {
    TRY(list_weights(lookup->wanted, snapshot));
    const char *file;
    json_t *unused;
    json_object_foreach(lookup->wanted, file, unused) {
        if (!offers(lookup, file))
            return fail(PARE_BAD_INPUT, "%s lacks %s, which its " INDEX " lists", lookup->hub.name,
                        file);
    }
    return hub_download(&lookup->hub.source, lookup->wanted, "downloading weights");
}

static pare_status download(struct lookup *lookup, struct model_location *location) {
    struct hub_source *source = &lookup->hub.source;
    memcpy(location->revision, source->commit, sizeof location->revision);
    TRY(hub_cache_snapshot(location->folder, &source->cache, source->commit));
    TRY(choose_support_files(lookup));
    TRY(hub_download(source, lookup->wanted, "downloading config and tokenizer"));
    if (lookup->gate)
        TRY(lookup->gate->check(lookup->gate));
    if (lookup->with_weights)
        TRY(download_weights(lookup, location->folder));
    /* Only now, so that an interrupted update leaves the previous snapshot usable offline. */
    hub_repository_remember(&lookup->hub);
    return PARE_OK;
}

static pare_status locate_on_hub(struct lookup *lookup, struct model_location *location,
                                 const char *name) {
    struct hub_source *source = &lookup->hub.source;
    if (!is_hub_id(name))
        return fail(PARE_NOT_FOUND,
                    "there is no folder \"%s\"; a model is a folder, or a hub id such as org/name",
                    name);
    TRY(hub_repository_open(&lookup->hub, HUB_MODEL, name));
    pare_status cached = find_cached(lookup, location);
    if (lookup->hub.settings.offline)
        return error_within(cached, "%s is not a folder, and HF_HUB_OFFLINE forbids a download",
                            name);

    pare_status status = hub_repository_list(&lookup->hub, cached == PARE_OK);
    if (status == PARE_OK)
        return download(lookup, location);
    if (status == PARE_CANCELLED)
        return status;
    if (cached != PARE_OK)
        return error_within(status, "%s is not a folder, and cannot be downloaded", name);
    report(source->progress.reporter, PARE_WARNING, "using the cached copy of %s: %s", name,
           pare_error_message());
    return hub_progress_end(&source->progress);
}

/* Sets no error, so that the caller's stands. */
static bool is_unfinished(const char *output) {
    char progress[PATH_MAX];
    return snprintf(progress, sizeof progress, "%s" WORKPLACE_SUFFIX, output) < PATH_MAX &&
           path_is_folder(progress);
}

pare_status hub_locate(struct model_location *location, const char *name, enum hub_files files,
                       struct hub_gate *gate, const pare_reporter *reporter) {
    *location = (struct model_location){0};
    struct stat info;
    if (stat(name, &info) == 0)
        return S_ISDIR(info.st_mode) || is_gguf_file(name)
                   ? path_format(location->folder, "%s", name)
                   : fail(PARE_BAD_INPUT,
                          "%s is a file; name the folder that holds " CONFIG ", or a GGUF file",
                          name);
    if (errno == EACCES || errno == ELOOP)
        return fail_errno("cannot open %s", name);

    struct lookup *lookup;
    TRY(ALLOC(lookup, 1));
    lookup->with_weights = files == HUB_WITH_WEIGHTS;
    lookup->gate = gate;
    lookup->hub.source.progress.reporter = reporter;
    lookup->wanted = json_object(); /* json_put reports a failure */
    pare_status status = locate_on_hub(lookup, location, name);
    hub_repository_close(&lookup->hub);
    json_decref(lookup->wanted);
    mem_free(lookup);
    if (status != PARE_OK && status != PARE_CANCELLED && is_unfinished(name))
        return fail(PARE_NOT_FOUND,
                    "%s is not finished: its command is still running, or must be repeated", name);
    return status;
}
