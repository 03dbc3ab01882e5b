#include "store/hub.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "store/folder.h"
#include "store/hub_download.h"
#include "store/model_files.h"
#include "store/shard_index.h"

#define CONFIG "config.json"
#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define MAX_LISTING_BYTES (64 * MIB)
#define MAX_ID_PART 96

struct lookup {
    const char *name, *revision;
    bool with_weights;
    struct hub_gate *gate;
    struct hub_settings settings;
    struct hub_source source;
    char *listing;
    size_t listing_size, listing_capacity;
    /* Sets of file names: objects whose keys alone matter. */
    json_t *offered, *wanted;
};

static bool is_id_part(const char *part, size_t length) {
    static const char allowed[] =
        "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_.";
    return length && length <= MAX_ID_PART && strspn(part, allowed) == length &&
           !strchr("-.", part[0]) && !strchr("-.", part[length - 1]) &&
           !memmem(part, length, "--", 2) && !memmem(part, length, "..", 2);
}

static pare_status parse_name(struct lookup *lookup, const char *name) {
    size_t length = strcspn(name, "@"), owner = strcspn(name, "/");
    lookup->name = name;
    lookup->revision = name[length] ? name + length + 1 : "main";
    if (owner >= length || !is_id_part(name, owner) ||
        !is_id_part(name + owner + 1, length - owner - 1))
        return fail(PARE_NOT_FOUND,
                    "there is no folder \"%s\"; a model is a folder, or a hub id such as org/name",
                    name);
    if (!path_stays_inside(lookup->revision))
        return fail(PARE_BAD_OPTION, "%s: a branch, a tag or a commit must follow the @", name);
    memcpy(lookup->source.repository, name, length);
    return PARE_OK;
}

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
    const struct hub_cache *cache = &lookup->source.cache;
    if (!hub_cache_read_ref(location->revision, cache, lookup->revision))
        return fail(PARE_NOT_FOUND, "it is not in the cache %s", lookup->settings.cache);
    TRY(hub_cache_snapshot(location->folder, cache, location->revision));
    json_object_clear(lookup->wanted);
    if (lookup->with_weights)
        TRY(list_weights(lookup->wanted, location->folder));
    TRY(json_put(lookup->wanted, CONFIG, json_true()));
    const char *file;
    json_t *unused;
    json_object_foreach(lookup->wanted, file, unused) {
        if (!snapshot_has(location->folder, file))
            return fail(PARE_NOT_FOUND, "the cache %s lacks its %s", lookup->settings.cache, file);
    }
    return PARE_OK;
}

static pare_status receive_listing(void *user, const void *data, size_t size) {
    struct lookup *lookup = user;
    if (size > MAX_LISTING_BYTES - lookup->listing_size)
        return fail(PARE_BAD_INPUT, "its list of files is over %zu MiB", MAX_LISTING_BYTES / MIB);
    TRY(RESERVE(lookup->listing, lookup->listing_capacity, lookup->listing_size + size));
    memcpy(lookup->listing + lookup->listing_size, data, size);
    lookup->listing_size += size;
    return PARE_OK;
}

static pare_status read_listing(struct lookup *lookup, const json_t *listing) {
    const char *commit = json_text(json_object_get(listing, "sha"));
    const json_t *files = json_object_get(listing, "siblings");
    if (!commit || !is_hex(commit, COMMIT_DIGITS) || !json_is_array(files))
        return fail(PARE_IO_ERROR,
                    "the server's answer does not describe a model; is HF_ENDPOINT a hub?");
    memcpy(lookup->source.commit, commit, COMMIT_DIGITS + 1);
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name = json_text(json_object_get(json_array_get(files, i), "rfilename"));
        if (name && path_stays_inside(name))
            TRY(json_put(lookup->offered, name, json_true()));
    }
    return PARE_OK;
}

static pare_status explain_refusal(const struct lookup *lookup, pare_status status,
                                   const struct http_response *response) {
    long code = response->code;
    if (code != 401 && code != 403 && code != 404)
        return status;
    if (strcmp(response->error_code, "RevisionNotFound") == 0)
        return fail(PARE_NOT_FOUND, "the hub has no revision \"%s\" of this model (HTTP %ld)",
                    lookup->revision, code);
    /* The hub does not tell a stranger whether a private model exists. */
    return fail(
        PARE_NOT_FOUND,
        "the hub has no such model, or denies access (HTTP %ld); check the name%s, and for a "
        "private or gated model %s",
        code, strchr(lookup->name, '@') ? " and the revision" : "",
        lookup->settings.token[0] ? "that your HF_TOKEN is valid" : "set HF_TOKEN");
}

/* Learns the revision's commit, and the names of its files. */
static pare_status ask_hub(struct lookup *lookup, bool no_retries) {
    struct hub_source *source = &lookup->source;
    char revision[PATH_MAX], path[PATH_MAX];
    TRY(http_escape(revision, lookup->revision, ""));
    TRY(path_format(path, "api/models/%s/revision/%s", source->repository, revision));
    TRY(hub_progress_begin_wait(&source->progress));
    struct http_request request = {path, receive_listing, lookup, .no_retries = no_retries};
    struct http_response response;
    pare_status status = http_fetch(source->http, &response, &request);
    TRY(status == PARE_IO_ERROR ? explain_refusal(lookup, status, &response) : status);

    json_t *listing = json_loadb(lookup->listing, lookup->listing_size, JSON_ALLOW_NUL, NULL);
    status = read_listing(lookup, listing);
    json_decref(listing);
    return status;
}

static bool offers(const struct lookup *lookup, const char *file) {
    return json_object_get(lookup->offered, file) != NULL;
}

static pare_status choose_support_files(struct lookup *lookup) {
    if (!offers(lookup, CONFIG))
        return fail(PARE_UNSUPPORTED, "%s has no " CONFIG ", so it is not a transformers model",
                    lookup->name);
    if (lookup->with_weights && !offers(lookup, INDEX) && !offers(lookup, WEIGHTS))
        return fail(PARE_UNSUPPORTED,
                    "%s has no " WEIGHTS "; if it has pytorch_model.bin, load it in transformers "
                    "and call save_pretrained",
                    lookup->name);
    json_object_clear(lookup->wanted);
    const char *file;
    json_t *unused;
    json_object_foreach(lookup->offered, file, unused) {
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
            return fail(PARE_BAD_INPUT, "%s lacks %s, which its " INDEX " lists", lookup->name,
                        file);
    }
    return hub_download(&lookup->source, lookup->wanted, "downloading weights");
}

static pare_status download(struct lookup *lookup, struct model_location *location) {
    struct hub_source *source = &lookup->source;
    memcpy(location->revision, source->commit, sizeof location->revision);
    TRY(hub_cache_snapshot(location->folder, &source->cache, source->commit));
    TRY(choose_support_files(lookup));
    TRY(hub_download(source, lookup->wanted, "downloading config and tokenizer"));
    if (lookup->gate)
        TRY(lookup->gate->check(lookup->gate));
    if (lookup->with_weights)
        TRY(download_weights(lookup, location->folder));
    /* Only now, so that an interrupted update leaves the previous snapshot usable offline. */
    if (hub_cache_write_ref(&source->cache, lookup->revision, source->commit) != PARE_OK)
        report(source->progress.reporter, PARE_WARNING, "%s will not be found offline: %s",
               lookup->name, pare_error_message());
    return PARE_OK;
}

static pare_status locate_on_hub(struct lookup *lookup, struct model_location *location,
                                 const char *name) {
    struct hub_source *source = &lookup->source;
    TRY(parse_name(lookup, name));
    TRY(hub_settings_read(&lookup->settings));
    TRY(hub_cache_open(&source->cache, lookup->settings.cache, source->repository));
    pare_status cached = find_cached(lookup, location);
    if (lookup->settings.offline)
        return error_within(cached, "%s is not a folder, and HF_HUB_OFFLINE forbids a download",
                            name);

    TRY(http_open(&source->http, &lookup->settings, &source->progress));
    pare_status status = ask_hub(lookup, cached == PARE_OK);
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
    lookup->source.progress.reporter = reporter;
    /* json_put reports a failure of these. */
    lookup->offered = json_object();
    lookup->wanted = json_object();
    pare_status status = locate_on_hub(lookup, location, name);
    http_close(lookup->source.http);
    json_decref(lookup->offered);
    json_decref(lookup->wanted);
    mem_free(lookup->listing);
    mem_free(lookup);
    return status;
}
