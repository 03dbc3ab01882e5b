#include "text/hash_set.h"

#include "base/memory.h"

/* Set in every key, so that zero means a free slot. */
#define TAKEN ((uint64_t)1 << 63)

static uint64_t *slot_of(const struct hash_set *set, uint64_t hash) {
    for (size_t at = hash;; at++) {
        uint64_t *slot = &set->slots[at & (set->capacity - 1)];
        if (!*slot || *slot == (hash | TAKEN))
            return slot;
    }
}

static pare_status grow(struct hash_set *set) {
    struct hash_set larger = {.count = set->count, .capacity = size_max(2 * set->capacity, 64)};
    TRY(ALLOC(larger.slots, larger.capacity));
    for (size_t i = 0; i < set->capacity; i++)
        if (set->slots[i])
            *slot_of(&larger, set->slots[i]) = set->slots[i];
    mem_free(set->slots);
    *set = larger;
    return PARE_OK;
}

pare_status hash_set_add(struct hash_set *set, uint64_t hash) {
    if (2 * set->count >= set->capacity)
        TRY(grow(set));
    uint64_t *slot = slot_of(set, hash);
    set->count += !*slot;
    *slot = hash | TAKEN;
    return PARE_OK;
}

bool hash_set_has(const struct hash_set *set, uint64_t hash) {
    return set->count && *slot_of(set, hash);
}

void hash_set_free(struct hash_set *set) {
    mem_free(set->slots);
    *set = (struct hash_set){0};
}
