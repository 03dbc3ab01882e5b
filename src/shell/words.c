#include "shell/words.h"

#include "text/buffer.h"

pare_status arena_grow(struct arena *arena, void *array, size_t count, size_t size) {
    /* Capacities are powers of two, so the count alone tells when one is used up. */
    if (count & (count + 1))
        return PARE_OK;
    void *items, *larger = arena_alloc(arena, 2 * (count + 1), size);
    if (!larger)
        return PARE_NO_MEMORY;
    memcpy(&items, array, sizeof items);
    if (count)
        memcpy(larger, items, count * size);
    memcpy(array, &larger, sizeof larger);
    return PARE_OK;
}

pare_status words_add(struct words *words, struct arena *arena, const char *word) {
    return word ? APPEND(arena, words->items, words->count, word) : PARE_NO_MEMORY;
}

pare_status words_add_all(struct words *words, struct arena *arena, const char *const *items,
                          size_t count) {
    for (size_t i = 0; i < count; i++)
        TRY(words_add(words, arena, items[i]));
    return PARE_OK;
}

static pare_status append_quoted(struct buffer *line, const char *word) {
    static const char plain[] =
        "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ%+,-./:=@_";
    if (line->size)
        TRY(buffer_append(line, SPAN(" ")));
    if (*word && !word[strspn(word, plain)])
        return buffer_append(line, (struct span){word, strlen(word)});
    TRY(buffer_append(line, SPAN("'")));
    for (; *word; word++)
        TRY(buffer_append(line, *word == '\'' ? SPAN("'\\''") : (struct span){word, 1}));
    return buffer_append(line, SPAN("'"));
}

pare_status words_quote(const char **line, const struct words *words, struct arena *arena) {
    struct buffer text = {0};
    pare_status status = PARE_OK;
    for (size_t i = 0; status == PARE_OK && i < words->count; i++)
        status = append_quoted(&text, words->items[i]);
    if (status == PARE_OK)
        status = ARENA_PRINTF(arena, *line, "%.*s", (int)text.size, buffer_span(&text).text);
    buffer_free(&text);
    return status;
}
