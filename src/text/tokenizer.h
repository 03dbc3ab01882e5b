/* A model's tokenizer.json. Its ids are those of Hugging Face's `tokenizers`. */
#ifndef PARE_TEXT_TOKENIZER_H
#define PARE_TEXT_TOKENIZER_H

#include "text/chat_template.h"
#include "text/tokens.h"

#define TOKENIZER_MAX_BYTES (256 * MIB)

struct tokenizer;

/* Reads tokenizer.json from `folder`, and from the files beside it any further added tokens and
 * the names of BOS and EOS. Encoding may use up to `threads` threads. A tokenizer serves one caller
 * at a time. */
pare_status tokenizer_open(struct tokenizer **tokenizer, const char *folder, int threads);
void tokenizer_close(struct tokenizer *tokenizer);

/* The folder's tokenizer.json, with the added tokens that only the files beside it list. The caller
 * owns *file, also on failure. */
pare_status tokenizer_read_file(json_t **file, const char *folder);

/* What tokenizer.json, tokenizer_config.json and generation_config.json would hold, for a model
 * that has no such files. */
struct tokenizer_json {
    const char *name; /* stands for the folder */
    json_t *file, *settings, *generation;
};

pare_status tokenizer_from_json(struct tokenizer **tokenizer, const struct tokenizer_json *json,
                                int threads);

/* As chat_template_open, from wherever the tokenizer came. */
pare_status tokenizer_open_template(struct chat_template **opened,
                                    const struct tokenizer *tokenizer);

/* NULL for a tokenizer that was read from a folder. */
json_t *tokenizer_generation(const struct tokenizer *tokenizer);

const struct bpe *tokenizer_bpe(const struct tokenizer *tokenizer);

/* Appends the ids of `text`; invalid UTF-8 is an error. With `special`, adds what the file's
 * post-processor adds, such as a BOS. */
pare_status tokenizer_encode(struct tokenizer *tokenizer, struct tokens *out, const char *text,
                             size_t size, bool special);

/* A place in a text, and among its tokens. */
struct token_border {
    size_t offset; /* in bytes, at a character's start */
    size_t before; /* the tokens that end at or before it */
    size_t after;  /* the first that begins at or after it: one more, if a token lies across it */
};

/* As tokenizer_encode without `special`. It also finds the borders, whose offsets must not fall,
 * among the ids of `out`. */
pare_status tokenizer_encode_with_borders(struct tokenizer *tokenizer, struct tokens *out,
                                          const char *text, size_t size,
                                          struct token_border *borders, size_t count);

/* Makes valid UTF-8 with a terminating zero, for mem_free. Ids without a token decode to nothing.
 */
pare_status tokenizer_decode(const struct tokenizer *tokenizer, char **text, size_t *size,
                             const int32_t *ids, size_t count, bool skip_special);

/* One more than the highest id. */
size_t tokenizer_size(const struct tokenizer *tokenizer);

const char *tokenizer_folder(const struct tokenizer *tokenizer);

/* What `special` puts before a text, and after it. */
const struct tokens *tokenizer_opening(const struct tokenizer *tokenizer);
const struct tokens *tokenizer_closing(const struct tokenizer *tokenizer);

/* NO_TOKEN if the tokenizer names none. */
int32_t tokenizer_bos(const struct tokenizer *tokenizer);
int32_t tokenizer_eos(const struct tokenizer *tokenizer);

/* Equal for two tokenizers that map the same tokens to the same ids. */
uint64_t tokenizer_vocabulary_hash(const struct tokenizer *tokenizer);

#endif
