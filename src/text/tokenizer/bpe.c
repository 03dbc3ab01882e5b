#include "text/tokenizer/bpe.h"

#include <stdio.h>
#include <utf8proc.h>
#include <xxhash.h>

#include "text/tokenizer/unicode.h"

enum {
    CACHE_SLOTS = 1 << 15,
    CACHED_BYTES = 30,
    CACHED_IDS = 8,
};

struct cached_word {
    char text[CACHED_BYTES];
    uint8_t size, count;
    int32_t ids[CACHED_IDS];
};

_Static_assert(sizeof(struct cached_word) == 64, "a cached word fills one cache line");

static pare_status refuse_options(const json_t *model) {
    if (!json_is_object(model))
        return fail(PARE_BAD_INPUT, "expected an object");
    /* Old files give no type. Of their models, only BPE has merges. */
    if (json_field(model, "type") ? !part_is(model, "BPE") : !json_field(model, "merges"))
        return fail(PARE_UNSUPPORTED, "the type %.80s is not implemented; pare has BPE",
                    part_type(model) ? part_type(model) : "of this model");
    const json_t *dropout = json_field(model, "dropout");
    if (dropout && (!json_is_number(dropout) || json_number_value(dropout) != 0))
        return fail(PARE_UNSUPPORTED, "\"dropout\" is not implemented; set it to null");
    const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++)
        if (json_field(model, affixes[i]) && !json_is_text(json_field(model, affixes[i]), ""))
            return fail(PARE_UNSUPPORTED, "\"%s\" is not implemented", affixes[i]);
    return PARE_OK;
}

static int32_t find_in_model(const struct bpe *bpe, struct span text) {
    int32_t id = vocabulary_find(bpe->vocabulary, text);
    return id != NO_TOKEN && bpe->vocabulary->tokens[id].added_only ? NO_TOKEN : id;
}

static void fill_shortcuts(struct bpe *bpe, bool byte_fallback) {
    char text[8];
    for (int32_t point = 0; point < BYTE_ALPHABET_END; point++) {
        size_t size = (size_t)utf8proc_encode_char(point, (uint8_t *)text);
        bpe->character_ids[point] = find_in_model(bpe, (struct span){text, size});
    }
    for (unsigned byte = 0; byte < COUNT_OF(bpe->byte_ids); byte++) {
        size_t size = (size_t)snprintf(text, sizeof text, "<0x%02X>", byte);
        bpe->byte_ids[byte] =
            byte_fallback ? find_in_model(bpe, (struct span){text, size}) : NO_TOKEN;
    }
}

pare_status bpe_read(struct bpe *bpe, struct vocabulary *vocabulary, const json_t *model,
                     size_t added) {
    TRY(refuse_options(model));
    bool byte_fallback = false;
    TRY(field_flag(&byte_fallback, model, "byte_fallback"));
    TRY(field_flag(&bpe->fuse_unknown, model, "fuse_unk"));
    TRY(field_flag(&bpe->ignore_merges, model, "ignore_merges"));
    TRY(vocabulary_read(vocabulary, json_field(model, "vocab"), added));
    bpe->vocabulary = vocabulary;
    fill_shortcuts(bpe, byte_fallback);
    const json_t *unknown = json_field(model, "unk_token");
    if (unknown && !json_is_string(unknown))
        return fail(PARE_BAD_INPUT, "\"unk_token\" must be a string");
    bpe->unknown = unknown ? find_in_model(bpe, json_span(unknown)) : NO_TOKEN;
    bpe->unknown_missing = unknown && bpe->unknown == NO_TOKEN;
    return merges_read(&bpe->merges, vocabulary, json_field(model, "merges"));
}

void bpe_free(struct bpe *bpe) {
    merges_free(&bpe->merges);
}

void bpe_worker_free(struct bpe_worker *worker) {
    merger_free(&worker->merger);
    mem_free(worker->cache);
}

static int32_t character_id(const struct bpe *bpe, const char *text) {
    int32_t point = character_at(text);
    return point < BYTE_ALPHABET_END
               ? bpe->character_ids[point]
               : find_in_model(bpe, (struct span){text, character_size(text[0])});
}

/* Appends the character's bytes as tokens if all of them are tokens. */
static bool append_byte_ids(const struct bpe *bpe, struct tokens *out, const char *text) {
    size_t size = character_size(text[0]);
    for (size_t i = 0; i < size; i++)
        if ((out->ids[out->count + i] = bpe->byte_ids[(uint8_t)text[i]]) == NO_TOKEN)
            return false;
    out->count += size;
    return true;
}

/* As in `tokenizers`, an unknown token waits for the next known character, so bytes overtake it;
 * and a model without one drops what it cannot spell. */
static pare_status append_character_ids(const struct bpe *bpe, struct tokens *out,
                                        struct span word) {
    TRY(RESERVE(out->ids, out->capacity, out->count + word.size));
    bool unknown_waits = false;
    for (size_t at = 0; at < word.size; at += character_size(word.text[at])) {
        int32_t id = character_id(bpe, word.text + at);
        if (id == NO_TOKEN && append_byte_ids(bpe, out, word.text + at))
            continue;
        if (id == NO_TOKEN && bpe->unknown_missing)
            return fail(PARE_BAD_INPUT,
                        "tokenizer.json has no token for U+%04X, and its \"unk_token\" is not in "
                        "its vocabulary",
                        character_at(word.text + at));
        if (unknown_waits && (id != NO_TOKEN || !bpe->fuse_unknown))
            out->ids[out->count++] = bpe->unknown;
        if (id != NO_TOKEN)
            out->ids[out->count++] = id;
        unknown_waits = id == NO_TOKEN && bpe->unknown != NO_TOKEN;
    }
    if (unknown_waits)
        out->ids[out->count++] = bpe->unknown;
    return PARE_OK;
}

static pare_status encode_afresh(const struct bpe *bpe, struct bpe_worker *worker,
                                 struct tokens *out, struct span word) {
    size_t start = out->count;
    TRY(append_character_ids(bpe, out, word));
    return merges_apply(&bpe->merges, &worker->merger, out, start);
}

static pare_status encode_cached(const struct bpe *bpe, struct bpe_worker *worker,
                                 struct tokens *out, struct span word) {
    if (word.size > CACHED_BYTES)
        return encode_afresh(bpe, worker, out, word);
    if (!worker->cache) {
        worker->cache = mem_alloc_aligned(CACHE_SLOTS, sizeof *worker->cache);
        if (!worker->cache)
            return PARE_NO_MEMORY;
        memset(worker->cache, 0, CACHE_SLOTS * sizeof *worker->cache);
    }
    struct cached_word *entry = &worker->cache[XXH3_64bits(word.text, word.size) % CACHE_SLOTS];
    TRY(RESERVE(out->ids, out->capacity, out->count + CACHED_IDS));
    size_t start = out->count;
    if (span_equals((struct span){entry->text, entry->size}, word)) {
        memcpy(out->ids + start, entry->ids, sizeof entry->ids);
        out->count += entry->count;
        return PARE_OK;
    }
    TRY(encode_afresh(bpe, worker, out, word));
    if (out->count - start <= CACHED_IDS) {
        entry->size = (uint8_t)word.size;
        entry->count = (uint8_t)(out->count - start);
        memcpy(entry->text, word.text, word.size);
        memcpy(entry->ids, out->ids + start, entry->count * sizeof *entry->ids);
    }
    return PARE_OK;
}

/* To a SentencePiece model a whole text is one word. Where no rule can join two known characters,
 * it can be cut with no change to its ids, which gives the cache short words. */
static pare_status encode_in_parts(const struct bpe *bpe, struct bpe_worker *worker,
                                   struct tokens *out, struct span word) {
    size_t start = 0;
    int32_t left = character_at(word.text);
    for (size_t at = 0, next; (next = at + character_size(word.text[at])) < word.size; at = next) {
        int32_t right = character_at(word.text + next);
        if (!merges_may_join(&bpe->merges, left, right) &&
            character_id(bpe, word.text + at) != NO_TOKEN &&
            character_id(bpe, word.text + next) != NO_TOKEN) {
            TRY(encode_cached(bpe, worker, out, span_slice(word, start, next)));
            start = next;
        }
        left = right;
    }
    return encode_cached(bpe, worker, out, span_slice(word, start, word.size));
}

pare_status bpe_encode(const struct bpe *bpe, struct bpe_worker *worker, struct tokens *out,
                       struct span word) {
    if (!word.size)
        return PARE_OK;
    int32_t whole = bpe->ignore_merges ? find_in_model(bpe, word) : NO_TOKEN;
    if (whole != NO_TOKEN)
        return tokens_append(out, &whole, 1);
    return (word.size > CACHED_BYTES ? encode_in_parts : encode_cached)(bpe, worker, out, word);
}
