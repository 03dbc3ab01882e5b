/* SentencePiece's BPE joins any two neighbours that spell a token, the best score first. Hugging
 * Face's joins the pairs of a list, in its order. These turn each into the other. */
#ifndef PARE_CHECKPOINT_GGUF_SPM_MERGES_H
#define PARE_CHECKPOINT_GGUF_SPM_MERGES_H

#include "text/tokenizer/bpe.h"

/* Appends the rules to `merges`. `vocab` maps texts to ids, by which `scores` and `types` go. */
pare_status merges_from_scores(json_t *merges, json_t *vocab, const json_t *scores,
                               const json_t *types);

/* Sets a score for each token of `bpe`, whose rules are `merges`. Fails if scores would join a pair
 * that the rules leave apart. */
pare_status scores_from_merges(float *scores, const struct bpe *bpe, const json_t *merges);

#endif
