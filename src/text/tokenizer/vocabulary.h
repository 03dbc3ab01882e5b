/* Tokens by id, and ids by token. */
#ifndef PARE_TEXT_TOKENIZER_VOCABULARY_H
#define PARE_TEXT_TOKENIZER_VOCABULARY_H

#include "text/tokenizer/fields.h"
#include "text/tokens.h"

enum {
    MOST_TOKENS = 1 << 24
};

struct token {
    uint32_t start, size; /* in `texts` */
    bool exists;
    bool added_only; /* the BPE model does not know it */
    bool special;
    bool normalized; /* an added token that stands for its normalized text */
};

struct vocabulary {
    struct token *tokens;
    size_t size, capacity; /* one more than the highest id */
    size_t model_count;
    struct buffer texts;
    int32_t *slots; /* ids, by the hash of their text */
    size_t slot_mask;
};

/* Fills a zeroed vocabulary from the model's "vocab", with room for `added` tokens more. */
pare_status vocabulary_read(struct vocabulary *vocabulary, json_t *vocab, size_t added);
void vocabulary_free(struct vocabulary *vocabulary);

/* The text must be new. */
pare_status vocabulary_insert(struct vocabulary *vocabulary, struct span text, json_int_t id);

/* NO_TOKEN if there is none. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, struct span text);

static inline struct span vocabulary_text(const struct vocabulary *vocabulary, int32_t id) {
    const struct token *token = &vocabulary->tokens[id];
    return span_slice(buffer_span(&vocabulary->texts), token->start, token->start + token->size);
}

static inline bool vocabulary_has(const struct vocabulary *vocabulary, json_int_t id) {
    return id >= 0 && (size_t)id < vocabulary->size && vocabulary->tokens[id].exists;
}

uint64_t vocabulary_hash(const struct vocabulary *vocabulary);

#endif
