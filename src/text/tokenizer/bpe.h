/* The BPE model: from a word, as the pre-tokenizer leaves it, to ids. */
#ifndef PARE_TEXT_TOKENIZER_BPE_H
#define PARE_TEXT_TOKENIZER_BPE_H

#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/merges.h"

struct bpe {
    const struct vocabulary *vocabulary;
    struct merges merges;
    int32_t character_ids[BYTE_ALPHABET_END]; /* a shortcut for the commonest characters */
    int32_t byte_ids[256];                    /* of <0x00> to <0xFF>, with byte fallback */
    int32_t unknown;
    bool unknown_missing; /* named, but not in the vocabulary: an error only once it is needed */
    bool fuse_unknown, ignore_merges;
};

/* Fills a zeroed model and vocabulary. The vocabulary gets room for `added` tokens more. */
pare_status bpe_read(struct bpe *bpe, struct vocabulary *vocabulary, const json_t *model,
                     size_t added);
void bpe_free(struct bpe *bpe);

/* One thread's working memory and its cache of words. A zeroed one is ready. */
struct bpe_worker {
    struct merger merger;
    struct cached_word *cache;
};

void bpe_worker_free(struct bpe_worker *worker);

pare_status bpe_encode(const struct bpe *bpe, struct bpe_worker *worker, struct tokens *out,
                       struct span word);

#endif
