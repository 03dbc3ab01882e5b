#include "text/tokens.h"

#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

pare_status tokens_append(struct tokens *tokens, const int32_t *ids, size_t count) {
    if (!count)
        return PARE_OK;
    TRY(RESERVE(tokens->ids, tokens->capacity, tokens->count + count));
    memcpy(tokens->ids + tokens->count, ids, count * sizeof *ids);
    tokens->count += count;
    return PARE_OK;
}

void tokens_free(struct tokens *tokens) {
    mem_free(tokens->ids);
    *tokens = (struct tokens){0};
}

pare_status rows_append(struct rows *rows, const int32_t *ids, size_t count) {
    TRY(RESERVE(rows->ends, rows->capacity, rows->count + 1));
    TRY(tokens_append(&rows->tokens, ids, count));
    rows->ends[rows->count++] = rows->tokens.count;
    return PARE_OK;
}

void rows_free(struct rows *rows) {
    tokens_free(&rows->tokens);
    mem_free(rows->ends);
    mem_free(rows->is_context);
    *rows = (struct rows){0};
}

size_t longest_row(const struct rows *rows, size_t count) {
    size_t longest = 0;
    for (size_t row = 0; row < count; row++)
        longest = size_max(longest, row_length(rows, row));
    return longest;
}

uint64_t rows_hash(const struct rows *rows, size_t count) {
    size_t tokens = row_start(rows, count);
    uint64_t hash = XXH3_64bits(rows->tokens.ids, tokens * sizeof *rows->tokens.ids);
    hash = XXH3_64bits_withSeed(rows->ends, count * sizeof *rows->ends, hash);
    if (rows->is_context)
        hash = XXH3_64bits_withSeed(rows->is_context, tokens * sizeof *rows->is_context, hash);
    return hash;
}
