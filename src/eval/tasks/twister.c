/* MT19937, from Matsumoto and Nishimura. */
#include "eval/tasks/twister.h"

#include "base/memory.h"

static uint32_t spread(uint32_t word, uint32_t factor) {
    return (word ^ (word >> 30)) * factor;
}

/* The place after `at`. Place 0 only repeats the last word. */
static size_t advance(uint32_t *words, size_t at) {
    if (at + 1 < TWISTER_WORDS)
        return at + 1;
    words[0] = words[at];
    return 1;
}

void twister_seed(struct twister *twister, uint64_t seed) {
    const uint32_t key[] = {(uint32_t)seed, (uint32_t)(seed >> 32)}, key_words = key[1] ? 2 : 1;
    uint32_t *words = twister->words;
    words[0] = 19650218;
    for (uint32_t i = 1; i < TWISTER_WORDS; i++)
        words[i] = spread(words[i - 1], 1812433253) + i;
    size_t at = 1;
    for (uint32_t i = 0; i < TWISTER_WORDS; i++, at = advance(words, at))
        words[at] =
            (words[at] ^ spread(words[at - 1], 1664525)) + key[i % key_words] + i % key_words;
    for (uint32_t i = 1; i < TWISTER_WORDS; i++, at = advance(words, at))
        words[at] = (words[at] ^ spread(words[at - 1], 1566083941)) - (uint32_t)at;
    words[0] = 0x80000000;
    twister->next = 0;
}

static uint32_t next_word(struct twister *twister) {
    uint32_t *words = twister->words;
    size_t at = twister->next;
    twister->next = (at + 1) % TWISTER_WORDS;
    uint32_t word = (words[at] & 0x80000000) | (words[twister->next] & 0x7FFFFFFF);
    word = words[at] =
        words[(at + 397) % TWISTER_WORDS] ^ (word >> 1) ^ (word & 1 ? 0x9908B0DF : 0);
    word ^= word >> 11;
    word ^= (word << 7) & 0x9D2C5680;
    word ^= (word << 15) & 0xEFC60000;
    return word ^ (word >> 18);
}

static size_t draw_below(struct twister *twister, size_t limit) {
    for (;;) {
        size_t value = next_word(twister) >> __builtin_clz((uint32_t)limit);
        if (value < limit)
            return value;
    }
}

static pare_status sample_from_pool(struct twister *twister, size_t *chosen, size_t count,
                                    size_t population) {
    size_t *pool;
    TRY(ALLOC(pool, population));
    for (size_t i = 0; i < population; i++)
        pool[i] = i;
    for (size_t i = 0; i < count; i++) {
        size_t at = draw_below(twister, population - i);
        chosen[i] = pool[at];
        pool[at] = pool[population - i - 1];
    }
    mem_free(pool);
    return PARE_OK;
}

pare_status twister_sample(struct twister *twister, size_t *chosen, size_t count,
                           size_t population) {
    /* Python keeps a pool where that takes less memory than a set of the chosen. */
    size_t set_size = count > 5;
    while (set_size && set_size < 3 * count)
        set_size *= 4;
    if (population <= 21 + set_size)
        return sample_from_pool(twister, chosen, count, population);
    for (size_t i = 0; i < count;) {
        chosen[i] = draw_below(twister, population);
        size_t first = 0;
        while (chosen[first] != chosen[i])
            first++;
        i += first == i;
    }
    return PARE_OK;
}
