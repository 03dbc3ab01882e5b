/* The first use reads the whole cache, so that damage shows before training and not hours into it.
 * That pass also builds the index from sequences to blocks. */
#include "train/logit_cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/memory.h"
#include "train/logit_manifest.h"

#define NONE SIZE_MAX

struct block_place {
    size_t shard;
    uint64_t offset, checksum;
};

/* One text may be stored more than once, and with different targets. */
struct index_entry {
    uint64_t ids_hash;
    uint32_t targets_hash, block;
};

struct logit_cache {
    char folder[PATH_MAX];
    struct logit_manifest manifest;
    bool scanned;
    struct block_place *places;
    size_t place_count, place_capacity;
    struct index_entry *index; /* sorted */
    size_t index_count, index_capacity;
    struct shard_file file;
    struct logit_block block;
    size_t open_shard, loaded_block; /* or NONE */
    struct sequences row;
};

struct sequence {
    const int32_t *ids;
    const bool *is_target;
    size_t length;
};

static struct sequence sequence_at(const struct sequences *sequences, size_t i) {
    size_t start = row_start(&sequences->rows, i);
    return (struct sequence){sequences->rows.tokens.ids + start, sequences->is_target + start,
                             row_length(&sequences->rows, i)};
}

static uint64_t hash_ids(struct sequence sequence) {
    return XXH3_64bits(sequence.ids, sequence.length * sizeof *sequence.ids);
}

static void close_shard(struct logit_cache *cache) {
    if (cache->file.fd >= 0)
        close(cache->file.fd);
    cache->file.fd = -1;
    cache->open_shard = NONE;
}

static pare_status open_shard(struct logit_cache *cache, size_t shard) {
    if (shard == cache->open_shard)
        return PARE_OK;
    close_shard(cache);
    struct shard_file *file = &cache->file;
    struct stat info;
    TRY(logit_shard_path(file->path, cache->folder, shard));
    file->size = cache->manifest.shards[shard].bytes;
    if ((file->fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) < 0 ||
        fstat(file->fd, &info) != 0)
        return fail_errno("cannot open %s", file->path);
    if (!S_ISREG(info.st_mode) || (uint64_t)info.st_size != file->size)
        return fail(
            PARE_BAD_INPUT,
            "%s is damaged, so copy or make it again: it has %jd bytes in place of %" PRIu64,
            file->path, (intmax_t)info.st_size, file->size);
    cache->open_shard = shard;
    return PARE_OK;
}

static pare_status open_cache(struct logit_cache *cache, const char *folder) {
    cache->file.fd = -1;
    cache->open_shard = cache->loaded_block = NONE;
    TRY(path_format(cache->folder, "%s", folder));
    TRY(logit_manifest_read(&cache->manifest, folder));
    cache->block.layout = cache->manifest.layout;
    for (size_t i = 0; i < cache->manifest.shard_count; i++)
        TRY(open_shard(cache, i));
    return PARE_OK;
}

pare_status logit_cache_open(struct logit_cache **opened, const char *folder) {
    TRY(ALLOC(*opened, 1));
    pare_status status = open_cache(*opened, folder);
    if (status != PARE_OK) {
        logit_cache_close(*opened);
        *opened = NULL;
    }
    return status;
}

void logit_cache_close(struct logit_cache *cache) {
    if (!cache)
        return;
    close_shard(cache);
    logit_manifest_close(&cache->manifest);
    logit_block_free(&cache->block);
    sequences_free(&cache->row);
    mem_free(cache->places);
    mem_free(cache->index);
    mem_free(cache);
}

const struct logit_cache_info *logit_cache_info(const struct logit_cache *cache) {
    return &cache->manifest.info;
}

/* Indexes the block in hand. `corpus`, which gets its rows, may be NULL. */
static pare_status index_block(struct logit_cache *cache, struct corpus *corpus) {
    const struct column *rows = &cache->block.columns[COLUMN_ROWS];
    struct block_cursor cursor = {0};
    for (size_t row = 0; row < rows->count; row++) {
        sequences_clear(&cache->row);
        for (size_t i = 0; i < rows->values[row]; i++) {
            TRY(logit_block_take_sequence(&cache->block, &cursor, &cache->row));
            struct sequence sequence = sequence_at(&cache->row, i);
            TRY(RESERVE(cache->index, cache->index_capacity, cache->index_count + 1));
            cache->index[cache->index_count++] = (struct index_entry){
                hash_ids(sequence), (uint32_t)XXH3_64bits(sequence.is_target, sequence.length),
                (uint32_t)cache->place_count};
        }
        if (cache->row.rows.tokens.count > cache->manifest.info.data.seq_length)
            return fail(PARE_BAD_INPUT, "%s holds a row that is longer than the cache's seq-length",
                        cache->file.path);
        if (corpus)
            TRY(corpus_add(corpus, &cache->row));
    }
    return PARE_OK;
}

static pare_status scan_shard(struct logit_cache *cache, size_t shard, struct corpus *corpus) {
    struct shard_file *file = &cache->file;
    struct logit_shard found = {0};
    TRY(open_shard(cache, shard));
    for (file->offset = 0; file->offset < file->size;) {
        TRY(logit_block_read(&cache->block, file, BLOCK_TEXT));
        TRY(index_block(cache, corpus));
        TRY(RESERVE(cache->places, cache->place_capacity, cache->place_count + 1));
        cache->places[cache->place_count++] =
            (struct block_place){shard, found.bytes, cache->block.checksum};
        logit_shard_add(&found, &cache->block);
    }
    if (found.checksum != cache->manifest.shards[shard].checksum)
        return fail(PARE_BAD_INPUT, "%s does not belong to this cache; copy or make it again",
                    file->path);
    return PARE_OK;
}

static int compare_entries(const void *left, const void *right) {
    const struct index_entry *a = left, *b = right;
    if (a->ids_hash != b->ids_hash)
        return a->ids_hash < b->ids_hash ? -1 : 1;
    if (a->targets_hash != b->targets_hash)
        return a->targets_hash < b->targets_hash ? -1 : 1;
    return (a->block > b->block) - (a->block < b->block);
}

static pare_status scan(struct logit_cache *cache, struct corpora corpora) {
    cache->scanned = false;
    cache->place_count = cache->index_count = 0;
    cache->loaded_block = NONE;
    for (size_t i = 0; i < cache->manifest.shard_count; i++)
        TRY(scan_shard(cache, i,
                       cache->manifest.shards[i].held_out ? corpora.held_out : corpora.training));
    struct index_entry *index = cache->index;
    qsort(index, cache->index_count, sizeof *index, compare_entries);
    /* Of exact repeats, the first serves for all. */
    size_t kept = 1;
    for (size_t i = 1; i < cache->index_count; i++)
        if (index[i].ids_hash != index[kept - 1].ids_hash ||
            index[i].targets_hash != index[kept - 1].targets_hash)
            index[kept++] = index[i];
    cache->index_count = kept;
    cache->scanned = true;
    return PARE_OK;
}

pare_status logit_cache_verify(struct logit_cache *cache) {
    return cache->scanned ? PARE_OK : scan(cache, (struct corpora){0});
}

pare_status logit_cache_corpora(struct logit_cache *cache, struct corpora *corpora) {
    *corpora = (struct corpora){0};
    TRY(corpus_open(&corpora->training));
    TRY(corpus_open(&corpora->held_out));
    return scan(cache, *corpora);
}

static pare_status load_block(struct logit_cache *cache, size_t block) {
    if (block == cache->loaded_block)
        return PARE_OK;
    const struct block_place *place = &cache->places[block];
    cache->loaded_block = NONE;
    TRY(open_shard(cache, place->shard));
    cache->file.offset = place->offset;
    TRY(logit_block_read(&cache->block, &cache->file, BLOCK_WHOLE));
    if (cache->block.checksum != place->checksum)
        return fail(PARE_BAD_INPUT, "%s has changed while it was in use", cache->file.path);
    cache->loaded_block = block;
    return PARE_OK;
}

static void skip_target(const struct logit_block *block, struct block_cursor *cursor) {
    cursor->entry += block->columns[COLUMN_COUNTS].values[cursor->target++];
}

/* Looks for the very ids, stored with all of the wanted targets. */
static bool find_in_block(const struct logit_block *block, struct sequence wanted,
                          struct block_cursor *cursor) {
    const struct column *lengths = &block->columns[COLUMN_LENGTHS];
    for (*cursor = (struct block_cursor){0}; cursor->sequence < lengths->count;
         cursor->sequence++) {
        const uint32_t *ids = block->columns[COLUMN_TOKENS].values + cursor->token;
        const uint32_t *targets = block->columns[COLUMN_TARGETS].values + cursor->token;
        size_t length = lengths->values[cursor->sequence];
        bool serves = length == wanted.length && memcmp(ids, wanted.ids, length * sizeof *ids) == 0;
        for (size_t i = 0; serves && i < length; i++)
            serves = targets[i] || !wanted.is_target[i];
        if (serves)
            return true;
        for (size_t i = 0; i < length; i++)
            if (targets[i])
                skip_target(block, cursor);
        cursor->token += length;
    }
    return false;
}

/* If it is found, its block is in hand and the cursor at its start. */
static pare_status find(struct logit_cache *cache, struct sequence wanted, bool *found,
                        struct block_cursor *cursor) {
    uint64_t hash = hash_ids(wanted);
    size_t first = 0;
    for (size_t end = cache->index_count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (cache->index[middle].ids_hash < hash)
            first = middle + 1;
        else
            end = middle;
    }
    *found = false;
    for (size_t i = first; !*found && i < cache->index_count && cache->index[i].ids_hash == hash;
         i++) {
        TRY(load_block(cache, cache->index[i].block));
        *found = find_in_block(&cache->block, wanted, cursor);
    }
    return PARE_OK;
}

pare_status logit_cache_count_missing(struct logit_cache *cache, const struct corpus *corpus,
                                      size_t *missing) {
    TRY(logit_cache_verify(cache));
    *missing = 0;
    for (size_t row = 0; row < corpus_size(corpus).rows; row++) {
        sequences_clear(&cache->row);
        TRY(corpus_read(corpus, row, &cache->row));
        for (size_t i = 0; i < cache->row.rows.count; i++) {
            struct sequence wanted = sequence_at(&cache->row, i);
            struct block_cursor cursor;
            bool found = true;
            if (count_targets(wanted.is_target, wanted.length))
                TRY(find(cache, wanted, &found, &cursor));
            *missing += !found;
        }
    }
    return PARE_OK;
}

pare_status logit_cache_read(struct logit_cache *cache, const struct sequences *sequences,
                             const struct sparse_rows *sparse) {
    TRY(logit_cache_verify(cache));
    for (size_t i = 0, row = 0; i < sequences->rows.count; i++) {
        struct sequence wanted = sequence_at(sequences, i);
        if (!count_targets(wanted.is_target, wanted.length))
            continue;
        struct block_cursor cursor;
        bool found;
        TRY(find(cache, wanted, &found, &cursor));
        if (!found)
            return fail(PARE_BAD_INPUT,
                        "the logit cache %s lacks a sequence of %zu tokens; make it from the same "
                        "data, with the same options",
                        cache->folder, wanted.length);
        const uint32_t *stored = cache->block.columns[COLUMN_TARGETS].values + cursor.token;
        for (size_t token = 0; token < wanted.length; token++)
            if (wanted.is_target[token])
                logit_block_take_target(&cache->block, &cursor, sparse, row++);
            else if (stored[token])
                skip_target(&cache->block, &cursor);
    }
    return PARE_OK;
}
