/* Token ids, as one list or as rows. Zeroed values are empty and ready. */
#ifndef PARE_TEXT_TOKENS_H
#define PARE_TEXT_TOKENS_H

#include <stddef.h>

#include "base/error.h"

enum {
    NO_TOKEN = -1
};

struct tokens {
    int32_t *ids;
    size_t count, capacity;
};

pare_status tokens_append(struct tokens *tokens, const int32_t *ids, size_t count);
void tokens_free(struct tokens *tokens);

/* Sequences of any lengths, end to end. There is no padding, so none can ever be counted. */
struct rows {
    struct tokens tokens;
    size_t *ends; /* row i ends before tokens.ids[ends[i]] */
    size_t count, capacity;
    bool *is_context; /* may be NULL; the tokens that calibration runs but does not fit to */
};

pare_status rows_append(struct rows *rows, const int32_t *ids, size_t count);
void rows_free(struct rows *rows);

/* Also defined for row == rows->count, where it gives the total. */
static inline size_t row_start(const struct rows *rows, size_t row) {
    return row ? rows->ends[row - 1] : 0;
}

static inline size_t row_length(const struct rows *rows, size_t row) {
    return rows->ends[row] - row_start(rows, row);
}

/* The tokens in the longest of the first `count` rows. */
size_t longest_row(const struct rows *rows, size_t count);

/* Of the first `count` rows. */
uint64_t rows_hash(const struct rows *rows, size_t count);

#endif
