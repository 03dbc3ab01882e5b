#include "backend/cpu/slab.h"

#include "base/memory.h"

#define SLAB_BYTES (32 * MIB)

struct slab {
    size_t users, used;
    _Alignas(64) uint8_t memory[];
};

static struct slab *slab_create(size_t bytes) {
    struct slab *slab = mem_alloc_aligned(1, sizeof *slab + bytes);
    if (slab)
        *slab = (struct slab){.users = 1};
    return slab;
}

void *slab_take(struct slab **current, struct slab **owner, size_t bytes) {
    bytes = round_up(bytes, _Alignof(struct slab));
    if (bytes > SLAB_BYTES / 4) {
        *owner = slab_create(bytes);
        return *owner ? (*owner)->memory : NULL;
    }
    if (*current && (*current)->users == 1)
        (*current)->used = 0;
    if (!*current || (*current)->used + bytes > SLAB_BYTES) {
        slab_release(*current);
        if (!(*current = slab_create(SLAB_BYTES)))
            return NULL;
    }
    struct slab *slab = *owner = *current;
    slab->users++;
    slab->used += bytes;
    return slab->memory + slab->used - bytes;
}

void slab_release(struct slab *slab) {
    if (slab && --slab->users == 0)
        mem_free(slab);
}
