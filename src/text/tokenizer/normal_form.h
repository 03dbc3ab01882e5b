/* NFC and its kin, in O(n log n) whatever the text. */
#ifndef PARE_TEXT_TOKENIZER_NORMAL_FORM_H
#define PARE_TEXT_TOKENIZER_NORMAL_FORM_H

#include "text/buffer.h"

struct normal_form {
    bool compatible; /* the K of NFKC */
    bool composed;
};

pare_status append_normal_form(struct buffer *out, struct span text, struct normal_form form);

#endif
