#include "text/corpus.h"

#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/memory.h"

#define CORPUS_FILE "the file of tokenized data"

/* A token is stored as one word: its id and these flags. */
#define IS_TARGET ((uint32_t)1 << 31)
#define OPENS_SEQUENCE ((uint32_t)1 << 30)
#define ID_BITS (OPENS_SEQUENCE - 1)

#define WORDS_AT_ONCE ((size_t)2048)

struct corpus {
    int words;   /* a file of all tokens */
    int borders; /* a file with the number of tokens before each row, and their total */
    struct corpus_size size;
    uint64_t hash;
    uint32_t *row;
    size_t row_capacity;
};

pare_status sequences_append(struct sequences *sequences, const int32_t *ids, const bool *is_target,
                             size_t count) {
    size_t start = sequences->rows.tokens.count;
    TRY(RESERVE(sequences->is_target, sequences->capacity, start + count));
    TRY(rows_append(&sequences->rows, ids, count));
    for (size_t i = 0; i < count; i++)
        sequences->is_target[start + i] = i && (!is_target || is_target[i]);
    return PARE_OK;
}

void sequences_clear(struct sequences *sequences) {
    sequences->rows.count = sequences->rows.tokens.count = 0;
}

void sequences_free(struct sequences *sequences) {
    rows_free(&sequences->rows);
    mem_free(sequences->is_target);
    *sequences = (struct sequences){0};
}

size_t count_targets(const bool *is_target, size_t count) {
    size_t targets = 0;
    for (size_t i = 1; i < count; i++)
        targets += is_target[i];
    return targets;
}

pare_status corpus_open(struct corpus **opened) {
    TRY(ALLOC(*opened, 1));
    struct corpus *corpus = *opened;
    corpus->words = corpus->borders = -1;
    pare_status status = file_create_nameless(&corpus->words, CORPUS_FILE);
    if (status == PARE_OK)
        status = file_create_nameless(&corpus->borders, CORPUS_FILE);
    if (status != PARE_OK) {
        corpus_close(corpus);
        *opened = NULL;
    }
    return status;
}

void corpus_close(struct corpus *corpus) {
    if (!corpus)
        return;
    if (corpus->words >= 0)
        close(corpus->words);
    if (corpus->borders >= 0)
        close(corpus->borders);
    mem_free(corpus->row);
    mem_free(corpus);
}

pare_status sequences_to_words(uint32_t *words, const struct sequences *row) {
    const struct tokens *tokens = &row->rows.tokens;
    for (size_t i = 0; i < tokens->count; i++) {
        if ((uint32_t)tokens->ids[i] > ID_BITS)
            return fail(PARE_BAD_INPUT, "the token id %d is out of range", tokens->ids[i]);
        words[i] = (uint32_t)tokens->ids[i] | (row->is_target[i] ? IS_TARGET : 0);
    }
    for (size_t i = 0; i < row->rows.count; i++)
        if (row_length(&row->rows, i))
            words[row_start(&row->rows, i)] |= OPENS_SEQUENCE;
    return PARE_OK;
}

pare_status corpus_add(struct corpus *corpus, const struct sequences *row) {
    struct corpus_size *size = &corpus->size;
    size_t count = row->rows.tokens.count, bytes = count * sizeof *corpus->row;
    uint64_t borders[] = {size->tokens, size->tokens + count};
    TRY(RESERVE(corpus->row, corpus->row_capacity, count));
    TRY(sequences_to_words(corpus->row, row));
    TRY(file_write_at(corpus->words, corpus->row, bytes, size->tokens * sizeof *corpus->row,
                      CORPUS_FILE " (TMPDIR moves it)"));
    TRY(file_write_at(corpus->borders, borders, sizeof borders, size->rows * sizeof *borders,
                      CORPUS_FILE " (TMPDIR moves it)"));
    corpus->hash = XXH3_64bits_withSeed(corpus->row, bytes, corpus->hash);
    size->rows++;
    size->tokens += count;
    size->targets += count_targets(row->is_target, count);
    size->longest_row = size_max(size->longest_row, count);
    return PARE_OK;
}

static pare_status decode_word(struct sequences *sequences, uint32_t word) {
    struct rows *rows = &sequences->rows;
    int32_t id = (int32_t)(word & ID_BITS);
    if ((word & OPENS_SEQUENCE) || !rows->count)
        return sequences_append(sequences, &id, NULL, 1);
    TRY(RESERVE(sequences->is_target, sequences->capacity, rows->tokens.count + 1));
    TRY(tokens_append(&rows->tokens, &id, 1));
    sequences->is_target[rows->ends[rows->count - 1]++] = word & IS_TARGET;
    return PARE_OK;
}

pare_status sequences_add_words(struct sequences *sequences, const uint32_t *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        TRY(decode_word(sequences, words[i]));
    return PARE_OK;
}

pare_status corpus_read(const struct corpus *corpus, size_t row, struct sequences *sequences) {
    uint64_t borders[2];
    TRY(file_read_at(corpus->borders, borders, sizeof borders, row * sizeof *borders, CORPUS_FILE));
    for (size_t at = borders[0]; at < borders[1]; at += WORDS_AT_ONCE) {
        uint32_t words[WORDS_AT_ONCE];
        size_t count = size_min(borders[1] - at, WORDS_AT_ONCE);
        TRY(file_read_at(corpus->words, words, count * sizeof *words, at * sizeof *words,
                         CORPUS_FILE));
        TRY(sequences_add_words(sequences, words, count));
    }
    return PARE_OK;
}

struct corpus_size corpus_size(const struct corpus *corpus) {
    return corpus->size;
}

uint64_t corpus_hash(const struct corpus *corpus) {
    return corpus->hash;
}

void corpora_close(struct corpora *corpora) {
    corpus_close(corpora->training);
    corpus_close(corpora->held_out);
    *corpora = (struct corpora){0};
}
