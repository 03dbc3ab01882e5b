/* How codes lie in a panel's block, and how they are read. A reader gives an element times a power
 * of two, which its gain undoes. */
#ifndef PARE_BACKEND_CPU_ELEMENTS_H
#define PARE_BACKEND_CPU_ELEMENTS_H

#include "backend/cpu/kernels/panel.h"

/* Exchanges the bits under `mask` with those `distance` above them. */
INLINE vbits swap_bits(vbits words, uint32_t mask, int distance) {
    vbits different = (words ^ words >> distance) & mask;
    return words ^ different ^ different << distance;
}

#if NATIVE_BF16

/* E4M3: a word holds four inputs of one output. Each of its halves has a code of the first pair
 * below one of the second. */

INLINE void place_e4m3(uint8_t *panel, size_t index, size_t half, vbits words) {
    place_plain(panel, index, half, swap_bits(words, 0x0000FF00, 8));
}

/* Two values in BF16, times E4M3_AS_F16. */
INLINE vfloat read_e4m3_pair(const uint8_t *block, size_t unit, size_t half) {
    vbits words = (vbits)read_plain(block, unit / 2, half);
    return widen_e4m3_pairs(unit % 2 ? words : words << 8);
}

INLINE vfloat read_e4m3(const uint8_t *block, size_t k, size_t half) {
    vbits pair = (vbits)read_e4m3_pair(block, k / 2, half);
    return (vfloat)(k % 2 ? pair & 0xFFFF0000 : pair << 16);
}

#else

/* E4M3: a byte each, input after input. */

INLINE void place_e4m3(uint8_t *panel, size_t index, size_t half, vbits words) {
    UNROLL for (size_t i = 0; i < 4; i++) {
        store_low_bytes(panel + (4 * index + i) * PANEL + half * LANES, (vint)(words >> 8 * i));
    }
}

INLINE vfloat read_e4m3(const uint8_t *block, size_t k, size_t half) {
    return load_e4m3(block + k * PANEL + half * LANES);
}

#endif

/* Two units of a panel as the fastest float tiling takes them. Few weights in ten thousand are so
 * much smaller than the largest of their scale as to be subnormal. */
INLINE void read_two_e4m3_units(vfloat units[4], const uint8_t *stored) {
#if NATIVE_BF16
    const vbits codes[2] = {(vbits)read_plain(stored, 0, 0), (vbits)read_plain(stored, 0, 1)};
    UNROLL for (size_t i = 0; i < 4; i++) {
        units[i] = widen_normal_e4m3_pairs(codes[i % 2], i / 2);
    }
    if (__builtin_expect(!all_e4m3_normal(codes), false))
        UNROLL for (size_t i = 0; i < 4; i++) {
            units[i] = read_e4m3_pair(stored, i / 2, i % 2);
        }
#else
    UNROLL for (size_t i = 0; i < 4; i++) {
        units[i] = read_e4m3(stored, i / 2, i % 2);
    }
#endif
}

/* Four bits: two words for each output. A word holds eight codes, those of even inputs in its low
 * half, so that one shift brings a pair into place. */

INLINE vbits spread_nibbles(vbits words) {
    return swap_bits(swap_bits(words, 0x00F000F0, 4), 0x0000FF00, 8);
}

/* Where the code of input `k` lies among the four-bit fields of its word. */
INLINE size_t nibble_of(size_t k) {
    return k % 8 / 2 + k % 2 * 4;
}

/* A byte from `table` for each of a word's even nibbles, or for each of its odd ones. */
INLINE vbits look_up_codes(const int8_t table[16], const uint8_t *block, size_t word, size_t half,
                           size_t odd) {
    return lookup_bytes(table, (vbits)read_plain(block, word, half) >> 4 * odd & 0x0F0F0F0F);
}

/* The table's entry, as the top byte of an integer. */
#define TOP_BYTE_GAIN 0x1p-24F

#if LANES == 16
INLINE vfloat top_byte_entries(const int8_t table[16]) {
    const vint entries = {table[0],  table[1],  table[2],  table[3], table[4],  table[5],
                          table[6],  table[7],  table[8],  table[9], table[10], table[11],
                          table[12], table[13], table[14], table[15]};
    return to_floats(entries) / TOP_BYTE_GAIN;
}
#endif

INLINE vfloat read_nibble(const int8_t table[16], const uint8_t *block, size_t k, size_t half) {
#if LANES == 16
    return lookup_floats(top_byte_entries(table),
                         (vbits)read_plain(block, k / 8, half) >> 4 * nibble_of(k));
#else
    vbits bytes = look_up_codes(table, block, k / 8, half, nibble_of(k) % 2);
    return to_floats(top_byte(bytes, (int)nibble_of(k) / 2));
#endif
}

#if NATIVE_BF16
/* Two of those values, in BF16. The table repeats, since a fifth bit takes part. */
INLINE vfloat read_nibble_pair(const int8_t table[16], const uint8_t *block, size_t unit,
                               size_t half) {
    return lookup_halves((vbits)narrow_bf16(top_byte_entries(table), top_byte_entries(table)),
                         (vbits)read_plain(block, unit / 4, half) >> 4 * (unit % 4));
}
#endif

#define E2M1_GAIN (TOP_BYTE_GAIN / 2)

static const int8_t doubled_e2m1[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

INLINE vfloat read_e2m1(const uint8_t *block, size_t k, size_t half) {
    return read_nibble(doubled_e2m1, block, k, half);
}

#if NATIVE_BF16
INLINE vfloat read_e2m1_pair(const uint8_t *block, size_t unit, size_t half) {
    return read_nibble_pair(doubled_e2m1, block, unit, half);
}
#endif

#endif
