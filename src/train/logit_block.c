/* Between rows and distributions, and a block's columns of whole numbers. */
#include "train/logit_block.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"

/* A probability p is stored as its level, the nearest whole number to -ln(p) * LEVELS_PER_NAT. */
#define LEVELS_PER_NAT 1024.0

void logit_block_clear(struct logit_block *block) {
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        block->columns[i].count = 0;
}

void logit_block_free(struct logit_block *block) {
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        mem_free(block->columns[i].values);
    mem_free(block->stored.data);
    mem_free(block->planes.data);
    ZSTD_freeCCtx(block->compressor);
    ZSTD_freeDCtx(block->decompressor);
    *block = (struct logit_block){0};
}

static pare_status push(struct logit_block *block, enum column_name name, size_t value) {
    struct column *column = &block->columns[name];
    TRY(RESERVE(column->values, column->capacity, column->count + 1));
    column->values[column->count++] = (uint32_t)value;
    return PARE_OK;
}

pare_status logit_block_add_row(struct logit_block *block, const struct sequences *sequences,
                                size_t first, size_t end) {
    const struct rows *rows = &sequences->rows;
    for (size_t i = first; i < end; i++)
        TRY(push(block, COLUMN_LENGTHS, row_length(rows, i)));
    for (size_t i = row_start(rows, first); i < row_start(rows, end); i++) {
        TRY(push(block, COLUMN_TOKENS, (size_t)rows->tokens.ids[i]));
        TRY(push(block, COLUMN_TARGETS, sequences->is_target[i]));
    }
    return push(block, COLUMN_ROWS, end - first);
}

static size_t level_of(float probability) {
    return (size_t)lround(-log((double)fminf(probability, 1)) * LEVELS_PER_NAT);
}

static double probability_of(uint64_t level) {
    return exp(-(double)level / LEVELS_PER_NAT);
}

static double tail_of(uint32_t code) {
    return code ? probability_of(code - 1) : 0;
}

static pare_status add_target(struct logit_block *block, const struct sparse_rows *sparse,
                              size_t row) {
    const int32_t *ids = sparse->ids + row * sparse->width;
    const float *probabilities = sparse->probabilities + row * sparse->width;
    size_t count = 0, draws = block->layout.draws, level = 0;
    for (; count < sparse->counts[row] && probabilities[count] >= FLT_MIN; count++) {
        /* The likeliest come in order, so the steps between their levels are small. */
        size_t weight = draws ? (size_t)lround((double)probabilities[count] * (double)draws)
                              : size_max(level_of(probabilities[count]), level) - level;
        level += weight;
        TRY(push(block, COLUMN_IDS, (size_t)ids[count]));
        TRY(push(block, COLUMN_WEIGHTS, weight));
    }
    float tail = sparse->tails[row];
    TRY(push(block, COLUMN_TAILS, tail >= FLT_MIN ? level_of(tail) + 1 : 0));
    return push(block, COLUMN_COUNTS, count);
}

pare_status logit_block_add_targets(struct logit_block *block, const struct sparse_rows *sparse,
                                    size_t count) {
    for (size_t row = 0; row < count; row++)
        TRY(add_target(block, sparse, row));
    return PARE_OK;
}

pare_status logit_block_take_sequence(const struct logit_block *block, struct block_cursor *cursor,
                                      struct sequences *sequences) {
    const uint32_t *ids = block->columns[COLUMN_TOKENS].values + cursor->token;
    const uint32_t *targets = block->columns[COLUMN_TARGETS].values + cursor->token;
    size_t length = block->columns[COLUMN_LENGTHS].values[cursor->sequence++];
    size_t start = sequences->rows.tokens.count;
    TRY(sequences_append(sequences, (const int32_t *)ids, NULL, length));
    for (size_t i = 0; i < length; i++)
        sequences->is_target[start + i] = targets[i];
    cursor->token += length;
    return PARE_OK;
}

void logit_block_take_target(const struct logit_block *block, struct block_cursor *cursor,
                             const struct sparse_rows *sparse, size_t row) {
    const struct column *columns = block->columns;
    const uint32_t *weights = columns[COLUMN_WEIGHTS].values + cursor->entry;
    float *probabilities = sparse->probabilities + row * sparse->width;
    size_t count = columns[COLUMN_COUNTS].values[cursor->target];
    double tail = tail_of(columns[COLUMN_TAILS].values[cursor->target]), total = tail;
    uint64_t level = 0;
    for (size_t i = 0; i < count; i++) {
        level += weights[i];
        probabilities[i] = block->layout.draws ? (float)weights[i] : (float)probability_of(level);
        total += probabilities[i];
    }
    /* Rounded levels miss a sum of 1, which would leave a KL and a gradient at the optimum. */
    for (size_t i = 0; i < count; i++)
        probabilities[i] = (float)(probabilities[i] / total);
    sparse->tails[row] = (float)(tail / total);
    sparse->counts[row] = (uint32_t)count;
    memcpy(sparse->ids + row * sparse->width, columns[COLUMN_IDS].values + cursor->entry,
           count * sizeof *sparse->ids);
    cursor->target++;
    cursor->entry += count;
}

double logit_block_sum_tails(const struct logit_block *block) {
    const struct column *tails = &block->columns[COLUMN_TAILS];
    double sum = 0;
    for (size_t i = 0; i < tails->count; i++)
        sum += tail_of(tails->values[i]);
    return sum;
}
