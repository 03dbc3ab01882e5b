/* Added tokens, which are found in the text before the pre-tokenizer sees it. */
#ifndef PARE_TEXT_TOKENIZER_ADDED_H
#define PARE_TEXT_TOKENIZER_ADDED_H

#include "text/tokenizer/steps.h"
#include "text/tokenizer/vocabulary.h"

/* A trie over bytes. Node 0 stands for no node. */
struct added_set {
    uint32_t roots[256];
    struct added_node *nodes;
    size_t count, capacity;
};

struct added_tokens {
    struct added_set raw;        /* found before normalizing */
    struct added_set normalized; /* found after it, by their own normalized text */
};

/* Fills zeroed sets, and enters the tokens in the vocabulary. */
pare_status added_tokens_read(struct added_tokens *added, struct vocabulary *vocabulary,
                              const struct steps *normalizer, const json_t *list);
void added_tokens_free(struct added_tokens *added);

/* Set `set` and `whole`, and zero the rest. */
struct added_scan {
    const struct added_set *set;
    struct piece whole;
    size_t at;   /* where the search goes on */
    size_t used; /* the end of the last token, with the space it took */
};

/* Gives the next token, leftmost and then longest, and the text before it. At the end, gives
 * NO_TOKEN and the rest. */
int32_t added_scan_next(struct added_scan *scan, struct piece *before);

#endif
