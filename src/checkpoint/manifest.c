#include "checkpoint/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#define MANIFEST_FOLDER "pare"
#define MANIFEST_FILE MANIFEST_FOLDER "/manifest.json"
#define MANIFEST_VERSION 1

static json_t *hash_text(uint64_t hash) {
    return json_sprintf("%016" PRIx64, hash);
}

json_t *manifest_hash(const void *data, size_t bytes) {
    return hash_text(XXH3_64bits(data, bytes));
}

/* Of names and contents, so it does not depend on the sharding. */
static uint64_t hash_tensors(const struct tensor_set *set) {
    size_t count;
    const struct tensor *tensors = tensor_set_all(set, &count);
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++) {
        hash = XXH3_64bits_withSeed(tensors[i].name, strlen(tensors[i].name), hash);
        hash = XXH3_64bits_withSeed(tensors[i].data, tensors[i].bytes, hash);
    }
    return hash;
}

static json_t *describe_source(const struct checkpoint *source) {
    const char *revision = source->location.revision;
    char absolute[PATH_MAX];
    bool local = !*revision && realpath(source->location.folder, absolute);
    return json_pack("{so ss? so}", "name", json_printable(local ? absolute : source->name),
                     "revision", *revision ? revision : NULL, "tensors_hash",
                     hash_text(hash_tensors(source->tensors)));
}

static pare_status write_into(const char *folder, const json_t *contents) {
    char path[PATH_MAX];
    TRY(path_join(path, folder, MANIFEST_FOLDER));
    if (mkdir(path, 0777) != 0)
        return fail_errno("cannot create %s", path);
    TRY(path_join(path, folder, MANIFEST_FILE));
    return json_write(path, contents);
}

pare_status manifest_write(const char *folder, const struct manifest *manifest) {
    const struct backend *backend = manifest->backend;
    json_t *contents =
        json_pack("{si ss ss so s{ss ss ss si}}", "version", MANIFEST_VERSION, "pare", PARE_VERSION,
                  "command", manifest->command, "source", describe_source(manifest->source),
                  "compute", "device", backend->device, "instructions", backend->instructions,
                  "precision", precision_name(backend->precision), "threads", backend->threads);
    bool whole = json_object_update_new(contents, manifest->details) == 0;
    pare_status status = write_into(folder, whole ? contents : NULL);
    json_decref(contents);
    return status;
}

pare_status manifest_read_source(const struct checkpoint *checkpoint, char name[static PATH_MAX]) {
    json_t *contents;
    *name = 0;
    TRY(checkpoint_optional_json(checkpoint, MANIFEST_FILE, &contents));
    if (!contents)
        return PARE_OK;
    const char *source = json_string_value(json_field(json_field(contents, "source"), "name"));
    json_int_t version = json_integer_value(json_field(contents, "version"));
    pare_status status;
    if (version > MANIFEST_VERSION)
        status = fail(PARE_UNSUPPORTED, "%s: " MANIFEST_FILE " comes from a newer pare",
                      checkpoint->name);
    else if (version < 1 || !source)
        status = fail(PARE_BAD_INPUT, "%s: " MANIFEST_FILE " lacks its version or its source",
                      checkpoint->name);
    else
        status = path_format(name, "%s", source);
    json_decref(contents);
    return status;
}
