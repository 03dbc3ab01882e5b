/* Which tokens begin and end a text. tokenizer.json does not say; the files beside it do. */
#ifndef PARE_TEXT_TOKENIZER_ROLES_H
#define PARE_TEXT_TOKENIZER_ROLES_H

#include "text/tokenizer/vocabulary.h"

struct roles {
    int32_t bos, eos; /* NO_TOKEN unless a file names a token that the vocabulary has */
};

struct roles roles_find(const struct vocabulary *vocabulary, const json_t *settings);
pare_status roles_read(struct roles *roles, const struct vocabulary *vocabulary,
                       const char *folder);

#endif
