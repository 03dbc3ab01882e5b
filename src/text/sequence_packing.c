#include "text/sequence_packing.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

#define UNPLACED SIZE_MAX

static size_t least_common_multiple(size_t a, size_t b) {
    size_t multiple = a;
    while (b > 1 && multiple % b)
        multiple += a;
    return multiple;
}

struct pad_multiples pad_multiples(struct pad_demands demands) {
    size_t parallel = size_max(demands.sequence_parallel, 1) *
                      (demands.context_parallel > 1 ? 2 * demands.context_parallel : 1);
    size_t sequence = least_common_multiple(parallel, demands.user);
    return (struct pad_multiples){
        sequence, least_common_multiple(sequence, size_max(demands.fp8, 1) * parallel)};
}

struct item {
    size_t index, length, pack;
    size_t turn; /* when it was placed */
};

struct packer {
    struct item *items;
    size_t count, placed;
    size_t *rooms; /* that each pack has left */
    size_t pack_count, capacity;
};

static int longest_first(const void *left, const void *right) {
    const struct item *a = left, *b = right;
    if (a->length != b->length)
        return a->length < b->length ? 1 : -1;
    return (a->index > b->index) - (a->index < b->index);
}

static int by_place(const void *left, const void *right) {
    const struct item *a = left, *b = right;
    if (a->pack != b->pack)
        return a->pack > b->pack ? 1 : -1;
    return (a->turn > b->turn) - (a->turn < b->turn);
}

/* The pack past the last is a new one. */
static void place(struct packer *packer, struct item *item, size_t pack) {
    if (pack == packer->pack_count)
        packer->rooms[packer->pack_count++] = packer->capacity;
    packer->rooms[pack] -= item->length;
    item->pack = pack;
    item->turn = packer->placed++;
}

/* With `only_last`, earlier packs count as closed. */
static void first_fit(struct packer *packer, bool only_last) {
    for (struct item *item = packer->items; item < packer->items + packer->count; item++) {
        size_t pack = only_last && packer->pack_count ? packer->pack_count - 1 : 0;
        while (pack < packer->pack_count && packer->rooms[pack] < item->length)
            pack++;
        place(packer, item, pack);
    }
}

/* A run of the sorted items. */
struct class {
    struct item *first, *end;
};

/* From `first` on, those that are longer than capacity / parts. */
static struct class class_from(const struct packer *packer, struct item *first, size_t parts) {
    struct class class = {first, first};
    while (class.end<packer->items + packer->count &&class.end->length * parts> packer->capacity)
        class.end++;
    return class;
}

/* Places the longest item of the class that fits; false if none does. */
static bool add_longest(struct packer *packer, struct class class, size_t pack) {
    for (struct item *item = class.first; item < class.end; item++)
        if (item->pack == UNPLACED && item->length <= packer->rooms[pack]) {
            place(packer, item, pack);
            return true;
        }
    return false;
}

/* The shortest unplaced item before `end`; NULL if there is none. */
static struct item *shortest(struct item *first, struct item *end) {
    while (end > first)
        if ((--end)->pack == UNPLACED)
            return end;
    return NULL;
}

static void add_two_small(struct packer *packer, struct class small, size_t pack) {
    struct item *least = shortest(small.first, small.end);
    const struct item *next = least ? shortest(small.first, least) : NULL;
    if (!next || least->length + next->length > packer->rooms[pack])
        return;
    place(packer, least, pack);
    add_longest(packer, small, pack);
}

/* Johnson and Garey's: the packs of large items are filled with care, and the rest make their own.
 */
static void modified_first_fit(struct packer *packer) {
    struct class large = class_from(packer, packer->items, 2);
    struct class medium = class_from(packer, large.end, 3);
    struct class small = class_from(packer, medium.end, 6);
    struct class rest = {large.end, packer->items + packer->count};
    for (struct item *item = large.first; item < large.end; item++) {
        place(packer, item, packer->pack_count);
        add_longest(packer, medium, item->pack);
    }
    size_t first_new = packer->pack_count;
    /* A pack with a medium item has no room for a small one. */
    for (size_t pack = first_new; pack-- > 0;)
        add_two_small(packer, small, pack);
    for (size_t pack = 0; pack < first_new; pack++)
        while (add_longest(packer, rest, pack))
            continue;
    for (struct item *item = rest.first; item < rest.end; item++) {
        if (item->pack != UNPLACED)
            continue;
        size_t emptiest = packer->pack_count, room = item->length - 1;
        for (size_t pack = first_new; pack < packer->pack_count; pack++)
            if (packer->rooms[pack] > room)
                room = packer->rooms[emptiest = pack];
        place(packer, item, emptiest);
    }
}

static void shuffle(struct packer *packer, uint64_t seed) {
    for (size_t i = 1; i < packer->count; i++) {
        struct item *other = &packer->items[random_bits(seed, 0, i) % (i + 1)], moved = *other;
        *other = packer->items[i];
        packer->items[i] = moved;
    }
}

static pare_status deal(struct packs *packs, struct packer *packer, const size_t *lengths,
                        const struct packing_rule *rule) {
    TRY(ALLOC(packer->items, packer->count));
    TRY(ALLOC(packer->rooms, packer->count));
    for (size_t i = 0; i < packer->count; i++) {
        size_t length = round_up(lengths[i], rule->multiples.sequence);
        if (!length || length > rule->capacity)
            return fail(PARE_BAD_INPUT, "a sequence of %zu tokens cannot go into packs of %zu",
                        length, rule->capacity);
        packer->items[i] = (struct item){i, length, .pack = UNPLACED};
    }
    if (rule->algorithm == PACK_FIRST_FIT_SHUFFLE)
        shuffle(packer, rule->seed);
    else if (rule->algorithm != PACK_CONCATENATIVE)
        qsort(packer->items, packer->count, sizeof *packer->items, longest_first);
    if (rule->algorithm == PACK_MODIFIED_FIRST_FIT_DECREASING)
        modified_first_fit(packer);
    else
        first_fit(packer, rule->algorithm == PACK_CONCATENATIVE);

    qsort(packer->items, packer->count, sizeof *packer->items, by_place);
    TRY(ALLOC(packs->items, packer->count));
    TRY(ALLOC(packs->ends, packer->pack_count));
    packs->count = packer->pack_count;
    for (size_t i = 0; i < packer->count; i++) {
        packs->items[i] = packer->items[i].index;
        packs->ends[packer->items[i].pack] = i + 1;
    }
    return PARE_OK;
}

pare_status pack_sequences(struct packs *packs, const size_t *lengths, size_t count,
                           const struct packing_rule *rule) {
    struct packer packer = {.count = count, .capacity = rule->capacity};
    packs_free(packs);
    pare_status status = deal(packs, &packer, lengths, rule);
    mem_free(packer.items);
    mem_free(packer.rooms);
    return status;
}

void packs_free(struct packs *packs) {
    mem_free(packs->items);
    mem_free(packs->ends);
    *packs = (struct packs){0};
}
