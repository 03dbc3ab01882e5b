/* What llama.cpp knows of tokenizers. */
#ifndef PARE_CHECKPOINT_GGUF_VOCABULARY_H
#define PARE_CHECKPOINT_GGUF_VOCABULARY_H

#include "base/json.h"
#include "text/buffer.h"

#define TOKENIZER_PREFIX "tokenizer."
#define BYTE_LEVEL_MODEL "gpt2"
#define SENTENCEPIECE_MODEL "llama"
#define SPACE_MARK "\xE2\x96\x81" /* SentencePiece's */
#define PADDING_PREFIX "[PAD"     /* of an embedding row that no token has */

enum token_type {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
    TOKEN_BYTE,
};

/* A way to cut text into words before byte-level BPE. llama.cpp has each built in, under a name. */
struct splitter {
    const char *names[4]; /* pare writes the first */
    const char *pattern;  /* NULL for GPT-2's, which ByteLevel has built in */
    bool isolates_digits;
    bool ignores_merges; /* for a word that is a token */
    bool adds_bos;       /* unless the file says otherwise */
};

/* Each gives NULL if there is none. Only the pattern and the two flags after it are compared. */
const struct splitter *splitter_by_name(const char *name);
const struct splitter *splitter_like(const struct splitter *wanted);

/* The tokens at which llama.cpp stops whatever the file says, up to a NULL. */
extern const char *const well_known_stops[];

#endif
