/* What the files beside tokenizer.json say about it, combined as transformers combines them. */
#ifndef PARE_TEXT_TOKENIZER_SETTINGS_H
#define PARE_TEXT_TOKENIZER_SETTINGS_H

#include "text/tokenizer/fields.h"

/* Gives the keys of tokenizer_config.json and special_tokens_map.json as one object, which the
 * caller owns even if this fails. Either file may be absent. */
pare_status settings_read(json_t **settings, const char *folder);

/* The text of a token that is given as a string or as an object; NULL if it is neither. */
const char *settings_token_text(const json_t *token);

/* Completes the "added_tokens" of `file`, the contents of the folder's tokenizer.json, with those
 * that only the other files list or name. */
pare_status settings_add_tokens(json_t *file, const char *folder);

#endif
