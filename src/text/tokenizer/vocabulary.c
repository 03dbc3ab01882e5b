#include "text/tokenizer/vocabulary.h"

#include <xxhash.h>

static size_t find_slot(const struct vocabulary *vocabulary, struct span text) {
    for (size_t slot = XXH3_64bits(text.text, text.size);; slot++) {
        int32_t id = vocabulary->slots[slot & vocabulary->slot_mask];
        if (id == NO_TOKEN || span_equals(vocabulary_text(vocabulary, id), text))
            return slot & vocabulary->slot_mask;
    }
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, struct span text) {
    return vocabulary->slots[find_slot(vocabulary, text)];
}

pare_status vocabulary_insert(struct vocabulary *vocabulary, struct span text, json_int_t id) {
    if (id < 0 || id >= MOST_TOKENS)
        return fail(PARE_BAD_INPUT, "the id of \"%.*s\" must be a whole number from 0 to %d",
                    SPAN_QUOTED(text), MOST_TOKENS - 1);
    if (vocabulary_has(vocabulary, id))
        return fail(PARE_BAD_INPUT, "\"%.*s\" and \"%.*s\" share the id %d",
                    SPAN_QUOTED(vocabulary_text(vocabulary, (int32_t)id)), SPAN_QUOTED(text),
                    (int)id);
    TRY(RESERVE(vocabulary->tokens, vocabulary->capacity, (size_t)id + 1));
    while (vocabulary->size <= (size_t)id)
        vocabulary->tokens[vocabulary->size++] = (struct token){0};
    vocabulary->tokens[id] = (struct token){
        .start = (uint32_t)vocabulary->texts.size, .size = (uint32_t)text.size, .exists = true};
    TRY(buffer_append(&vocabulary->texts, text));
    vocabulary->slots[find_slot(vocabulary, text)] = (int32_t)id;
    return PARE_OK;
}

pare_status vocabulary_read(struct vocabulary *vocabulary, json_t *vocab, size_t added) {
    vocabulary->model_count = json_object_size(vocab);
    if (!vocabulary->model_count)
        return fail(PARE_BAD_INPUT, "\"vocab\" must be an object that maps tokens to ids");
    size_t slots = 16;
    while (slots < 2 * (vocabulary->model_count + added))
        slots *= 2;
    TRY(ALLOC(vocabulary->slots, slots));
    vocabulary->slot_mask = slots - 1;
    for (size_t i = 0; i < slots; i++)
        vocabulary->slots[i] = NO_TOKEN;
    for (void *at = json_object_iter(vocab); at; at = json_object_iter_next(vocab, at)) {
        const char *text = json_object_iter_key(at);
        const json_t *id = json_object_iter_value(at);
        TRY(vocabulary_insert(vocabulary, (struct span){text, strlen(text)},
                              json_is_integer(id) ? json_integer_value(id) : NO_TOKEN));
    }
    return PARE_OK;
}

void vocabulary_free(struct vocabulary *vocabulary) {
    mem_free(vocabulary->tokens);
    mem_free(vocabulary->slots);
    buffer_free(&vocabulary->texts);
}

uint64_t vocabulary_hash(const struct vocabulary *vocabulary) {
    uint64_t hash = 0;
    for (int32_t id = 0; (size_t)id < vocabulary->size; id++)
        if (vocabulary_has(vocabulary, id)) {
            struct span text = vocabulary_text(vocabulary, id);
            hash = XXH3_64bits_withSeed(text.text, text.size, hash + (uint64_t)id);
        }
    return hash;
}
