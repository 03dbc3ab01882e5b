#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CACHE_LINE ((size_t)64)
#define HUGE_PAGE (2 * MIB)
#define LARGEST_ALLOCATION ((size_t)1 << 39)

/* Returns 0 for a request that no machine could meet. */
static size_t request_bytes(size_t count, size_t size) {
    size_t bytes;
    if (!size_multiply(&bytes, count, size) || bytes > LARGEST_ALLOCATION)
        return 0;
    return size_max(bytes, 1);
}

static void *checked(void *memory, size_t count, size_t size) {
    if (!memory)
        error_set("out of memory: could not allocate %.0f bytes", (double)count * (double)size);
    return memory;
}

void *mem_alloc(size_t count, size_t size) {
    size_t bytes = request_bytes(count, size);
    return checked(bytes ? calloc(1, bytes) : NULL, count, size);
}

void *mem_alloc_aligned(size_t count, size_t size) {
    size_t bytes = request_bytes(count, size);
    size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : CACHE_LINE;
    void *memory = NULL;
    if (!bytes || posix_memalign(&memory, alignment, bytes) != 0)
        return checked(NULL, count, size);
    if (alignment == HUGE_PAGE)
        madvise(memory, bytes, MADV_HUGEPAGE); /* only a hint */
    return memory;
}

void mem_free(void *memory) {
    free(memory);
}

pare_status mem_reserve(void *array, size_t *capacity, size_t needed, size_t size) {
    if (needed <= *capacity)
        return PARE_OK;
    size_t count = size_max(size_max(needed, 2 * *capacity), 16);
    size_t bytes = request_bytes(count, size);
    void *items;
    memcpy(&items, array, sizeof items);
    items = checked(bytes ? realloc(items, bytes) : NULL, count, size);
    if (!items)
        return PARE_NO_MEMORY;
    memcpy(array, &items, sizeof items);
    *capacity = count;
    return PARE_OK;
}

/* The number after `label` on the first line that starts with it; 0 if there is none. */
static size_t labelled_number(const char *path, const char *label) {
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    size_t number = 0;
    char line[256];
    while (!number && fgets(line, sizeof line, file))
        if (strncmp(line, label, strlen(label)) == 0)
            number = strtoull(line + strlen(label), NULL, 10);
    fclose(file);
    return number;
}

size_t mem_available(void) {
    size_t available = labelled_number("/proc/meminfo", "MemAvailable:") * KIB;
    if (!available)
        available = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE) / 2;
    size_t limit = labelled_number("/sys/fs/cgroup/memory.max", "");
    size_t used = labelled_number("/sys/fs/cgroup/memory.stat", "anon ");
    return limit ? size_min(available, limit - size_min(limit, used)) : available;
}

struct arena_item {
    struct arena_item *older;
    max_align_t data[];
};

void *arena_alloc(struct arena *arena, size_t count, size_t size) {
    size_t bytes = request_bytes(count, size);
    if (!bytes)
        return checked(NULL, count, size);
    struct arena_item *item = mem_alloc(1, sizeof *item + bytes);
    if (!item)
        return NULL;
    item->older = arena->newest;
    arena->newest = item;
    return item->data;
}

char *arena_printf(struct arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_alloc(arena, size, 1);
    if (!text)
        return NULL;
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void arena_free(struct arena *arena) {
    while (arena->newest) {
        struct arena_item *item = arena->newest;
        arena->newest = item->older;
        mem_free(item);
    }
}
