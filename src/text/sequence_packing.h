/* Deals sequences into packs of a limited number of tokens, as NeMo-RL does. */
#ifndef PARE_TEXT_SEQUENCE_PACKING_H
#define PARE_TEXT_SEQUENCE_PACKING_H

#include <stddef.h>

#include "base/error.h"

enum packing_algorithm {
    PACK_MODIFIED_FIRST_FIT_DECREASING,
    PACK_CONCATENATIVE,
    PACK_FIRST_FIT_DECREASING,
    PACK_FIRST_FIT_SHUFFLE,
};

/* What lengths must be divisible by. 0 counts as 1. */
struct pad_demands {
    size_t user;              /* each sequence */
    size_t fp8;               /* the part of a pack that one rank holds */
    size_t sequence_parallel; /* the ranks that share out each sequence between blocks */
    size_t context_parallel;  /* those that each hold two chunks of it */
};

struct pad_multiples {
    size_t sequence, pack;
};

/* The least multiples that meet all demands at once. */
struct pad_multiples pad_multiples(struct pad_demands demands);

struct packing_rule {
    enum packing_algorithm algorithm;
    size_t capacity; /* of a pack with its padding; a multiple of multiples.pack */
    struct pad_multiples multiples;
    uint64_t seed; /* of a shuffle */
};

/* Zeroed, it is empty and may be freed. */
struct packs {
    size_t *items; /* the sequences, pack after pack */
    size_t *ends;  /* pack i ends before items[ends[i]] */
    size_t count;
};

/* Each length counts as padded to multiples.sequence, and must then fit a pack. Of equal lengths,
 * the earlier comes first. Frees what `packs` held. */
pare_status pack_sequences(struct packs *packs, const size_t *lengths, size_t count,
                           const struct packing_rule *rule);
void packs_free(struct packs *packs);

static inline size_t pack_start(const struct packs *packs, size_t pack) {
    return pack ? packs->ends[pack - 1] : 0;
}

#endif
