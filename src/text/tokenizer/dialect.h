/* tokenizer.json holds regular expressions for Oniguruma. PCRE2 reads most of them alike. */
#ifndef PARE_TEXT_TOKENIZER_DIALECT_H
#define PARE_TEXT_TOKENIZER_DIALECT_H

#include "text/buffer.h"

/* Appends the PCRE2 expression of the same meaning, or refuses the construct that has none here.
 * With `recent`, each Unicode category also lists its members among the recent characters of
 * unicode.h, which makes matching slower. */
pare_status dialect_translate(struct buffer *out, struct span source, bool recent);

#endif
