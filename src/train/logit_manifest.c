#include "train/logit_manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "checkpoint/manifest.h"
#include "model/walker.h"
#include "store/destination.h"
#include "store/fingerprint.h"

#define CHECKSUM_FILE "logit_cache.xxh3"
#define MAX_MANIFEST_BYTES (16 * MIB)

enum {
    CACHE_VERSION = 1,
    HASH_DIGITS = 16,
};

pare_status logit_shard_path(char path[static PATH_MAX], const char *folder, size_t shard) {
    return path_format(path, "%s/shard-%05zu.bin", folder, shard);
}

void logit_shard_add(struct logit_shard *shard, const struct logit_block *block) {
    shard->bytes += block->stored.size;
    shard->checksum =
        XXH3_64bits_withSeed(&block->checksum, sizeof block->checksum, shard->checksum);
}

static json_t *describe_shards(const struct logit_manifest *manifest) {
    json_t *shards = json_array();
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const struct logit_shard *shard = &manifest->shards[i];
        if (json_push(shards, json_pack("{sb sI so}", "held_out", shard->held_out, "bytes",
                                        (json_int_t)shard->bytes, "checksum",
                                        json_hash(shard->checksum))) != PARE_OK) {
            json_decref(shards);
            return NULL;
        }
    }
    return shards;
}

static json_t *describe(const struct logit_manifest *manifest) {
    const struct logit_cache_info *info = &manifest->info;
    const struct logit_totals *totals = &manifest->totals;
    return json_pack("{si ss s{so so so} sO sI sI sI sI sI sf so}", "version", CACHE_VERSION,
                     "pare", PARE_VERSION, "names", "teacher", json_printable(info->teacher),
                     "data", json_printable(info->data.data), "eval-data",
                     json_printable(info->data.eval_data), "job", manifest->job, "vocabulary",
                     (json_int_t)manifest->layout.vocabulary, "most_entries",
                     (json_int_t)manifest->layout.most_entries, "rows", (json_int_t)totals->rows,
                     "tokens", (json_int_t)totals->tokens, "positions", (json_int_t)totals->targets,
                     "tail_sum", totals->tails, "shards", describe_shards(manifest));
}

struct checksum_line {
    char text[HASH_DIGITS + 2];
};

static pare_status checksum_file(struct checksum_line *line, const char *path) {
    uint64_t hash;
    TRY(fingerprint_file(&hash, path));
    snprintf(line->text, sizeof line->text, "%016" PRIx64 "\n", hash);
    return PARE_OK;
}

pare_status logit_manifest_write(const struct logit_manifest *manifest, const char *folder) {
    char path[PATH_MAX];
    TRY(path_join(path, folder, LOGIT_CACHE_MANIFEST));
    json_t *document = describe(manifest);
    pare_status status = json_write(path, document);
    json_decref(document);
    TRY(status);
    struct checksum_line line;
    TRY(checksum_file(&line, path));
    TRY(path_join(path, folder, CHECKSUM_FILE));
    return file_write(path, line.text, strlen(line.text));
}

static pare_status verify_checksum(const char *folder, const char *manifest_path) {
    char path[PATH_MAX];
    struct checksum_line line;
    struct mapping stored;
    TRY(checksum_file(&line, manifest_path));
    TRY(path_join(path, folder, CHECKSUM_FILE));
    TRY(mapping_open(&stored, path));
    bool same = stored.size == strlen(line.text) && mapping_begins_with(&stored, line.text);
    mapping_close(&stored);
    if (!same)
        return fail(PARE_BAD_INPUT,
                    "%s was damaged or edited, so copy or make the cache again: it does not "
                    "match " CHECKSUM_FILE,
                    manifest_path);
    return PARE_OK;
}

/* A key that is absent counts as 0. */
static bool read_size(size_t *size, const json_t *object, const char *key) {
    const json_t *value = json_field(object, key);
    *size = (size_t)json_integer_value(value);
    return !value || (json_is_integer(value) && json_integer_value(value) >= 0);
}

static bool read_hash(uint64_t *hash, const json_t *value) {
    const char *text = json_text(value);
    if (!text || strspn(text, "0123456789abcdef") != HASH_DIGITS || text[HASH_DIGITS])
        return false;
    *hash = strtoull(text, NULL, 16);
    return true;
}

static bool read_job(struct logit_manifest *manifest) {
    const json_t *job = manifest->job, *names = json_field(manifest->document, "names");
    struct logit_cache_info *info = &manifest->info;
    pare_data_options *data = &info->data;
    info->teacher = json_text(json_field(names, "teacher"));
    info->temperature = json_number_value(json_field(job, "temperature"));
    data->data = json_text(json_field(names, "data"));
    data->eval_data = json_text(json_field(names, "eval-data"));
    data->train_on_prompts = json_is_true(json_field(job, "train-on-prompts"));
    data->no_eval = json_is_true(json_field(job, "no-eval"));
    if (!read_hash(&info->data_hash, json_field(job, "data")))
        info->data_hash = 0;
    if (!read_hash(&info->eval_data_hash, json_field(job, "eval-data")))
        info->eval_data_hash = 0;
    return info->teacher && info->temperature > 0 &&
           read_hash(&info->tokenizer_hash, json_field(job, "tokenizer")) &&
           read_size(&manifest->layout.draws, job, "draws") &&
           read_size(&data->seq_length, job, "seq-length") && data->seq_length >= 2 &&
           data->seq_length <= MAX_SEQUENCE_LENGTH && read_size(&data->samples, job, "samples") &&
           read_size(&data->teacher_tokens, job, "teacher-tokens") &&
           read_size(&data->eval_samples, job, "eval-samples");
}

static bool read_sizes(struct logit_manifest *manifest) {
    const json_t *document = manifest->document;
    struct logit_layout *layout = &manifest->layout;
    struct logit_totals *totals = &manifest->totals;
    totals->tails = json_number_value(json_field(document, "tail_sum"));
    return read_size(&layout->vocabulary, document, "vocabulary") &&
           read_size(&layout->most_entries, document, "most_entries") && layout->most_entries &&
           layout->most_entries <= layout->vocabulary && layout->vocabulary <= INT32_MAX &&
           read_size(&totals->rows, document, "rows") &&
           read_size(&totals->tokens, document, "tokens") &&
           read_size(&totals->targets, document, "positions") && totals->targets &&
           totals->targets < totals->tokens;
}

static bool read_shards(struct logit_manifest *manifest, const json_t *shards) {
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const json_t *entry = json_array_get(shards, i);
        struct logit_shard *shard = &manifest->shards[i];
        shard->held_out = json_is_true(json_field(entry, "held_out"));
        if (!read_size(&shard->bytes, entry, "bytes") || !shard->bytes ||
            !read_hash(&shard->checksum, json_field(entry, "checksum")))
            return false;
    }
    return manifest->shard_count && !manifest->shards[0].held_out;
}

static uint64_t identity_of(const struct logit_manifest *manifest) {
    const struct logit_cache_info *info = &manifest->info;
    uint64_t hash =
        XXH3_64bits_withSeed(&info->temperature, sizeof info->temperature, info->tokenizer_hash);
    for (size_t i = 0; i < manifest->shard_count; i++) {
        uint64_t words[] = {manifest->shards[i].checksum, manifest->shards[i].held_out};
        hash = XXH3_64bits_withSeed(words, sizeof words, hash);
    }
    return hash;
}

pare_status logit_manifest_read(struct logit_manifest *manifest, const char *folder) {
    char path[PATH_MAX];
    TRY(path_join(path, folder, LOGIT_CACHE_MANIFEST));
    pare_status status = json_read_object(&manifest->document, path, MAX_MANIFEST_BYTES);
    if (status == PARE_NOT_FOUND || !path_is_folder(folder))
        return fail(PARE_NOT_FOUND,
                    "%s is no logit cache: it has no " LOGIT_CACHE_MANIFEST
                    "; pare logits makes one",
                    folder);
    TRY(status);
    json_int_t version = json_integer_value(json_field(manifest->document, "version"));
    if (version > CACHE_VERSION)
        return fail(PARE_UNSUPPORTED, "%s has version %lld, which takes a newer pare", path,
                    version);
    TRY(verify_checksum(folder, path));

    const json_t *shards = json_field(manifest->document, "shards");
    manifest->job = json_incref(json_field(manifest->document, "job"));
    manifest->shard_count = json_array_size(shards);
    TRY(ALLOC(manifest->shards, manifest->shard_count));
    if (version < 1 || !read_job(manifest) || !read_sizes(manifest) ||
        !read_shards(manifest, shards))
        return fail(PARE_BAD_INPUT, "%s lacks a key or has one out of range; make the cache again",
                    path);
    manifest->info.vocabulary = manifest->layout.vocabulary;
    manifest->info.most_entries = manifest->layout.most_entries;
    manifest->info.identity = identity_of(manifest);
    return PARE_OK;
}

void logit_manifest_close(struct logit_manifest *manifest) {
    json_decref(manifest->job);
    json_decref(manifest->document);
    mem_free(manifest->shards);
    *manifest = (struct logit_manifest){0};
}
