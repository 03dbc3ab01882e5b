/* Every allocation of the library passes through here. A function that returns NULL has set the
 * error message, so its caller only returns PARE_NO_MEMORY. */
#ifndef PARE_BASE_MEMORY_H
#define PARE_BASE_MEMORY_H

#include "base/error.h"
#include "base/size.h"

/* Zeroed. Never NULL for a count of 0. */
void *mem_alloc(size_t count, size_t size);

/* Not zeroed, aligned to a cache line, and on huge pages when large enough to fill one. */
void *mem_alloc_aligned(size_t count, size_t size);

void mem_free(void *memory);

/* TRY(ALLOC(rows, count)); */
#define ALLOC(pointer, count)                                                                      \
    (((pointer) = mem_alloc((count), sizeof *(pointer))) ? PARE_OK : PARE_NO_MEMORY)

/* Grows the array whose pointer is at `array` to hold `needed` items, doubling. New items are not
 * zeroed. On failure the array stays as it was. */
pare_status mem_reserve(void *array, size_t *capacity, size_t needed, size_t size);

#define RESERVE(array, capacity, needed)                                                           \
    ((needed) <= (capacity) ? PARE_OK                                                              \
                            : mem_reserve(&(array), &(capacity), (needed), sizeof *(array)))

/* Bytes that this process can still take without swapping, within its container's limit. */
size_t mem_available(void);

/* Allocations that share one lifetime. A zeroed arena is empty and ready. */
struct arena {
    struct arena_item *newest;
};

void *arena_alloc(struct arena *arena, size_t count, size_t size); /* zeroed */
PRINTF_LIKE(2) char *arena_printf(struct arena *arena, const char *format, ...);
void arena_free(struct arena *arena);

#define ARENA_ALLOC(arena, pointer, count)                                                         \
    (((pointer) = arena_alloc((arena), (count), sizeof *(pointer))) ? PARE_OK : PARE_NO_MEMORY)
#define ARENA_PRINTF(arena, pointer, ...)                                                          \
    (((pointer) = arena_printf((arena), __VA_ARGS__)) ? PARE_OK : PARE_NO_MEMORY)

#endif
