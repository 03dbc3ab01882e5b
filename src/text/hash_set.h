/* A set of 64-bit hashes. Zeroed, it is empty and ready. */
#ifndef PARE_TEXT_HASH_SET_H
#define PARE_TEXT_HASH_SET_H

#include <stddef.h>

#include "base/error.h"

struct hash_set {
    uint64_t *slots;
    size_t count, capacity;
};

pare_status hash_set_add(struct hash_set *set, uint64_t hash);
bool hash_set_has(const struct hash_set *set, uint64_t hash);
void hash_set_free(struct hash_set *set);

#endif
