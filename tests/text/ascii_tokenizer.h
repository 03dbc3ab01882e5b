/* A tokenizer whose ids are ASCII codes and whose BOS is '^', so that tests can spell their rows.
 */
#ifndef PARE_TESTS_TEXT_ASCII_TOKENIZER_H
#define PARE_TESTS_TEXT_ASCII_TOKENIZER_H

#include "base/json.h"
#include "support/support.h"
#include "text/tokenizer.h"

static inline struct tokenizer *open_ascii_tokenizer(void) {
    json_t *vocab = json_object();
    for (char text[2] = " "; text[0] <= '~'; text[0]++)
        assert_ok(json_put(vocab, text, json_integer(text[0])));
    json_t *file =
        json_pack("{s{sssos[]} s{ss} s{ss s[{s{ss}}{s{ss}}] s{s{s[i]}}}}", "model", "type", "BPE",
                  "vocab", vocab, "merges", "decoder", "type", "Fuse", "post_processor", "type",
                  "TemplateProcessing", "single", "SpecialToken", "id", "^", "Sequence", "id", "A",
                  "special_tokens", "^", "ids", '^');
    assert_ok(json_write("tokenizer.json", file));
    json_decref(file);
    struct tokenizer *tokenizer;
    assert_ok(tokenizer_open(&tokenizer, ".", 2));
    return tokenizer;
}

#endif
