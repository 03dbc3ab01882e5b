/* Tokenized training data: rows, each of one or more sequences that never attend to each other. It
 * waits in a nameless file, so memory does not follow its size. */
#ifndef PARE_TEXT_CORPUS_H
#define PARE_TEXT_CORPUS_H

#include "text/tokens.h"

/* Sequences end to end. Zeroed, it is empty and ready. */
struct sequences {
    struct rows rows;
    /* For each token, whether the loss asks the token before it to predict it. Never set for the
     * first of a sequence. */
    bool *is_target;
    size_t capacity;
};

/* A NULL `is_target` makes targets of all tokens. */
pare_status sequences_append(struct sequences *sequences, const int32_t *ids, const bool *is_target,
                             size_t count);
void sequences_clear(struct sequences *sequences); /* keeps the memory */
void sequences_free(struct sequences *sequences);

/* As a word for each token: its id, bit 30 if it opens a sequence, and bit 31 if it is a target. */
pare_status sequences_to_words(uint32_t *words, const struct sequences *row);
pare_status sequences_add_words(struct sequences *sequences, const uint32_t *words, size_t count);

/* Among `count` tokens, of which the first is none. */
size_t count_targets(const bool *is_target, size_t count);

struct corpus;

struct corpus_size {
    size_t rows, tokens, targets;
    size_t longest_row; /* in tokens */
};

pare_status corpus_open(struct corpus **opened);
void corpus_close(struct corpus *corpus); /* accepts NULL */

pare_status corpus_add(struct corpus *corpus, const struct sequences *row);

/* Appends the sequences of a row. */
pare_status corpus_read(const struct corpus *corpus, size_t row, struct sequences *sequences);

struct corpus_size corpus_size(const struct corpus *corpus);

/* Of ids, targets and borders, in order. */
uint64_t corpus_hash(const struct corpus *corpus);

/* `held_out` may have no rows. Zeroed, it may be closed. */
struct corpora {
    struct corpus *training, *held_out;
};

void corpora_close(struct corpora *corpora);

#endif
