/* Arrays that grow in an arena, and lists of strings among them. */
#ifndef PARE_PIPELINE_WORDS_H
#define PARE_PIPELINE_WORDS_H

#include "base/memory.h"

/* Makes room for one more item in the array whose pointer is at `array`, and for a zeroed one after
 * that. The array must never have grown in another way. */
pare_status arena_grow(struct arena *arena, void *array, size_t count, size_t size);

/* TRY(APPEND(arena, task->edges, task->edge_count, edge)); */
#define APPEND(arena, array, count, ...)                                                           \
    (arena_grow((arena), &(array), (count), sizeof *(array)) == PARE_OK                            \
         ? ((array)[(count)++] = (__VA_ARGS__), PARE_OK)                                           \
         : PARE_NO_MEMORY)

/* Unless it is empty, NULL follows the last item, as exec wants. */
struct words {
    const char **items;
    size_t count;
};

/* `word` is not copied, and may be the NULL of a failed allocation. */
pare_status words_add(struct words *words, struct arena *arena, const char *word);

pare_status words_add_all(struct words *words, struct arena *arena, const char *const *items,
                          size_t count);

/* A list that cannot grow: slurm_call(NULL, WORDS("scancel", job)) */
#define WORDS(...)                                                                                 \
    (&(const struct words){(const char *[]){__VA_ARGS__, NULL}, WORD_COUNT(__VA_ARGS__)})
#define WORD_COUNT(...) (sizeof(const char *[]){__VA_ARGS__} / sizeof(const char *))
#define WORDS_ADD(words, arena, ...)                                                               \
    words_add_all((words), (arena), (const char *[]){__VA_ARGS__}, WORD_COUNT(__VA_ARGS__))

/* The words as one would type them into a shell. */
pare_status words_quote(const char **line, const struct words *words, struct arena *arena);

#endif
