/* The unit in which a logit cache is written, checked and read: a few rows, with a distribution
 * for each of their targets. docs/logit-cache.md describes its bytes. */
#ifndef PARE_TRAIN_LOGIT_BLOCK_H
#define PARE_TRAIN_LOGIT_BLOCK_H

#include <zstd.h>

#include "backend/backend.h"
#include "base/file.h"
#include "text/corpus.h"

#define MAX_ROW_ENTRIES ((size_t)1 << 27)

/* What all blocks of a cache share. */
struct logit_layout {
    size_t vocabulary;
    size_t most_entries; /* of one distribution */
    size_t draws;        /* 0 if the entries are the likeliest tokens */
};

enum column_name {
    COLUMN_ROWS,    /* for each row, how many sequences it has */
    COLUMN_LENGTHS, /* for each sequence, how many tokens */
    COLUMN_TOKENS,  /* for each token, its id */
    COLUMN_TARGETS, /* for each token, whether it is a target */
    COLUMN_COUNTS,  /* for each target, how many entries its distribution has */
    COLUMN_TAILS,   /* for each target, the probability of all other tokens */
    COLUMN_IDS,     /* for each entry, its token */
    COLUMN_WEIGHTS, /* for each entry, its probability or its number of draws */
    COLUMN_COUNT,
};

struct column {
    uint32_t *values;
    size_t count, capacity;
};

struct byte_buffer {
    uint8_t *data;
    size_t size, capacity;
};

/* With its layout set and the rest zeroed, it is empty and ready. */
struct logit_block {
    struct logit_layout layout;
    struct column columns[COLUMN_COUNT];
    struct byte_buffer stored; /* as last written or read */
    uint64_t checksum;         /* of that */
    struct byte_buffer planes;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
};

void logit_block_clear(struct logit_block *block); /* keeps the memory */
void logit_block_free(struct logit_block *block);

/* Sequences `first` to `end` make one row. */
pare_status logit_block_add_row(struct logit_block *block, const struct sequences *sequences,
                                size_t first, size_t end);

/* The distributions of the next `count` targets, as the operation `thin` leaves them. */
pare_status logit_block_add_targets(struct logit_block *block, const struct sparse_rows *sparse,
                                    size_t count);

/* A place in a block's columns. Zeroed, it is the start. */
struct block_cursor {
    size_t sequence, token, target, entry;
};

/* Appends the sequence at the cursor, and moves on to the next. Only the text must be there. */
pare_status logit_block_take_sequence(const struct logit_block *block, struct block_cursor *cursor,
                                      struct sequences *sequences);

/* Writes the distribution of the target at the cursor into a row, and moves on to the next. */
void logit_block_take_target(const struct logit_block *block, struct block_cursor *cursor,
                             const struct sparse_rows *sparse, size_t row);

double logit_block_sum_tails(const struct logit_block *block);

/* An open file of blocks, and a place in it. */
struct shard_file {
    char path[PATH_MAX];
    int fd;
    uint64_t size, offset;
};

/* How many columns to decode. The checksum always covers all of them. */
enum block_part {
    BLOCK_TEXT = COLUMN_TARGETS + 1,
    BLOCK_WHOLE = COLUMN_COUNT,
};

/* Both move the offset past the block. Reading gives PARE_BAD_INPUT for any damage. */
pare_status logit_block_write(struct logit_block *block, struct shard_file *file);
pare_status logit_block_read(struct logit_block *block, struct shard_file *file,
                             enum block_part part);

#endif
