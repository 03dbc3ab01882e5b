#include "checkpoint/gguf/vocabulary.h"

#define LLAMA3_WORDS(digits)                                                                       \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}" digits                     \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS_WITH_MARKS                                                                           \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[\\p{L}\\p{M}]+|\\p{N}"                    \
    "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define TEKKEN_WORD(upper, lower)                                                                  \
    "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]" upper                             \
    "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]" lower "|"
#define TEKKEN_REST "\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const struct splitter splitters[] = {
    {{"gpt-2"}, .pattern = NULL},
    {{"smollm", "starcoder", "refact"}, .isolates_digits = true},
    {{"llama-bpe", "llama3", "llama-v3", "falcon3"},
     LLAMA3_WORDS("{1,3}"),
     .ignores_merges = true,
     .adds_bos = true},
    {{"smaug-bpe", "dbrx"}, .pattern = LLAMA3_WORDS("{1,3}")},
    {{"qwen2", "deepseek-r1-qwen"}, .pattern = LLAMA3_WORDS("")},
    {{"qwen35"}, .pattern = WORDS_WITH_MARKS},
    {{"tekken", "pixtral"},
     TEKKEN_WORD("*", "+") TEKKEN_WORD("+", "*") TEKKEN_REST,
     .ignores_merges = true,
     .adds_bos = true},
};

const char *const well_known_stops[] = {
    "<|eot_id|>",    "<|eom_id|>",      "<|im_end|>",    "<|end|>",
    "<|endoftext|>", "<|end_of_text|>", "<end_of_turn>", NULL};

static bool same_text(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

const struct splitter *splitter_by_name(const char *name) {
    for (size_t i = 0; name && i < COUNT_OF(splitters); i++)
        for (size_t j = 0; j < COUNT_OF(splitters[i].names); j++)
            if (same_text(splitters[i].names[j], name))
                return &splitters[i];
    return NULL;
}

const struct splitter *splitter_like(const struct splitter *wanted) {
    for (size_t i = 0; i < COUNT_OF(splitters); i++)
        if (same_text(splitters[i].pattern, wanted->pattern) &&
            splitters[i].isolates_digits == wanted->isolates_digits &&
            splitters[i].ignores_merges == wanted->ignores_merges)
            return &splitters[i];
    return NULL;
}
