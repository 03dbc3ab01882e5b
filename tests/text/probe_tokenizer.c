/* probe_tokenizer FOLDER THREADS
 * Answers each line of standard input with a line of JSON:
 *   {"encode": TEXT, "special": BOOL} -> ids
 *   {"decode": IDS, "special": BOOL}  -> the text, with or without its special tokens
 *   {}                                -> {"size", "bos", "eos", "hash"} */
#include <stdio.h>
#include <stdlib.h>

#include "../support/must.h"
#include "base/json.h"
#include "base/memory.h"
#include "text/tokenizer.h"

static void print(json_t *value) {
    json_dumpf(value, stdout, JSON_ENCODE_ANY);
    putchar('\n');
    json_decref(value);
}

static void encode(struct tokenizer *tokenizer, const json_t *text, bool special) {
    struct tokens tokens = {0};
    must(tokenizer_encode(tokenizer, &tokens, json_string_value(text), json_string_length(text),
                          special));
    putchar('[');
    for (size_t i = 0; i < tokens.count; i++)
        printf(i ? ",%d" : "%d", tokens.ids[i]);
    puts("]");
    tokens_free(&tokens);
}

static void decode(const struct tokenizer *tokenizer, const json_t *list, bool special) {
    struct tokens tokens = {0};
    for (size_t i = 0; i < json_array_size(list); i++) {
        int32_t id = (int32_t)json_integer_value(json_array_get(list, i));
        must(tokens_append(&tokens, &id, 1));
    }
    char *text;
    size_t size;
    must(tokenizer_decode(tokenizer, &text, &size, tokens.ids, tokens.count, !special));
    print(json_stringn(text, size));
    mem_free(text);
    tokens_free(&tokens);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    struct tokenizer *tokenizer;
    must(tokenizer_open(&tokenizer, argv[1], atoi(argv[2])));
    for (json_t *request;
         (request = json_loadf(stdin, JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK, NULL));
         json_decref(request)) {
        bool special = json_is_true(json_field(request, "special"));
        if (json_field(request, "encode"))
            encode(tokenizer, json_field(request, "encode"), special);
        else if (json_field(request, "decode"))
            decode(tokenizer, json_field(request, "decode"), special);
        else
            print(json_pack("{sIsisisI}", "size", (json_int_t)tokenizer_size(tokenizer), "bos",
                            tokenizer_bos(tokenizer), "eos", tokenizer_eos(tokenizer), "hash",
                            (json_int_t)tokenizer_vocabulary_hash(tokenizer)));
    }
    tokenizer_close(tokenizer);
    return 0;
}
