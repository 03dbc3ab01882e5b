/* A model's tokenizer, without its weights. */
#ifndef PARE_TOKENIZE_H
#define PARE_TOKENIZE_H

#include "pare/context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pare_tokenizer pare_tokenizer;

/* `name` is as for pare_model_open. */
pare_status pare_tokenizer_open(pare_tokenizer **opened, pare_context *context, const char *name);
void pare_tokenizer_close(pare_tokenizer *tokenizer);

typedef struct pare_tokens {
    const int32_t *ids;
    size_t count;
} pare_tokens;

/* `text` is UTF-8. `special_tokens` adds what the tokenizer puts around a text, such as a BOS. The
 * result lasts until the next call with this tokenizer. */
pare_status pare_tokenize(pare_tokenizer *tokenizer, const char *text, size_t size,
                          bool special_tokens, pare_tokens *tokens);

/* *text has a terminating zero, and lasts until the next call with this tokenizer. */
pare_status pare_detokenize(pare_tokenizer *tokenizer, pare_tokens tokens, const char **text,
                            size_t *size);

/* Return false to stop, with PARE_CANCELLED. */
typedef bool pare_record_callback(void *user, pare_tokens tokens);

/* Calls back for each record of a data file: each object of a JSON file, or the whole of a text
 * file. A chat has the special tokens that the model's template writes, and no others. */
pare_status pare_tokenize_file(pare_tokenizer *tokenizer, const char *path, bool special_tokens,
                               pare_record_callback *callback, void *user);

typedef struct pare_tokenize_options {
    const char *data, *text_field; /* as in pare_data_options */
    bool special_tokens;
    bool append_eod; /* ends each record that has tokens with EOS, unless it does already */
    /* Either may be NULL. `output` is the prefix of a dataset of Megatron's, in which a text file
     * is a document for each run of lines, as it is in training. */
    const char *output;
    pare_record_callback *callback;
    void *user;
    bool overwrite;
} pare_tokenize_options;

/* As pare_tokenize_file, for any data name. */
pare_status pare_tokenize_data(pare_tokenizer *tokenizer, const pare_tokenize_options *options);

#ifdef __cplusplus
}
#endif

#endif
