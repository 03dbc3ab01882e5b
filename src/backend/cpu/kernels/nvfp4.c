/* NVFP4 weights: packing, and products with inputs that are not quantized. */
#include "backend/cpu/kernels/nvfp4.h"

/* Exchanges the bits under `mask` with those `distance` above them. */
INLINE vbits swap_bits(vbits words, uint32_t mask, int distance) {
    vbits different = (words ^ words >> distance) & mask;
    return words ^ different ^ different << distance;
}

INLINE void place_nibbles(uint8_t *panel, size_t index, size_t half, vbits words) {
    store(panel + index / 2 * STORED_BLOCK + vector_offset(index % 2, half),
          (vfloat)swap_bits(swap_bits(words, 0x00F000F0, 4), 0x0000FF00, 8));
}

static void pack(uint8_t *panel, const struct weights *rows) {
    size_t blocks = rows->columns / BLOCK;
    place_codes(panel, rows, place_nibbles);
    for (size_t block = 0; block < blocks; block++)
        for (size_t row = 0; row < PANEL; row++)
            panel[block * STORED_BLOCK + STORED_SCALES + row] =
                row < rows->rows ? rows->block_scales[row * blocks + block] : 0;
}

/* Readers give 2^25 times a code's value: twice it, in the top byte of an integer. */
#define INPUT_GAIN (0x1p-25F / E4M3_AS_F16)

INLINE vfloat read_input(const uint8_t *block, size_t k, size_t half) {
#if LANES == 16
    const vfloat values = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, 0, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    return lookup_floats(values * 0x1p25F,
                         (vbits)read_plain(block, k / 8, half) >> 4 * nibble_of(k));
#else
    static const int8_t doubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    vbits bytes = look_up_codes(doubled, block, k / 8, half, nibble_of(k) % 2);
    return to_floats(top_byte(bytes, (int)nibble_of(k) / 2));
#endif
}

static void unpack(uint8_t *unpacked, const uint8_t *stored, size_t blocks) {
    unpack_blocks(unpacked, stored, blocks, STORED_BLOCK, false, read_input, read_block_scale);
}

static void direct(const struct tile *tile) {
    multiply_direct(tile, STORED_BLOCK, false, read_input, read_block_scale);
}

#if NATIVE_BF16

/* The values of read_input, in BF16. The table repeats, since a fifth bit takes part. */
INLINE vfloat read_pair(const uint8_t *block, size_t unit, size_t half) {
#define POSITIVE 0x0000, 0x4B80, 0x4C00, 0x4C40, 0x4C80, 0x4CC0, 0x4D00, 0x4D40
#define NEGATIVE 0x8000, 0xCB80, 0xCC00, 0xCC40, 0xCC80, 0xCCC0, 0xCD00, 0xCD40
    static const uint16_t table[32] = {POSITIVE, NEGATIVE, POSITIVE, NEGATIVE};
    return lookup_halves((vbits)load(table),
                         (vbits)read_plain(block, unit / 4, half) >> 4 * (unit % 4));
}

/* A code's value times a block scale is exact in BF16. */
static void unpack_paired(uint8_t *unpacked, const uint8_t *stored, size_t blocks) {
    unpack_blocks(unpacked, stored, blocks, STORED_BLOCK, true, read_input, read_block_scale);
}

static void direct_paired(const struct tile *tile) {
    multiply_direct(tile, STORED_BLOCK, true, read_pair, read_block_scale);
}

#endif

const struct format_kernels AT_LEVEL(nvfp4_kernels) = {
    .pack_panel = pack,
    .encode = AT_LEVEL(nvfp4_encode),
    .round = AT_LEVEL(nvfp4_round),
    .encode_scaled = AT_LEVEL(nvfp4_encode_scaled),
    .scale_gradients = AT_LEVEL(nvfp4_scale_gradients),
    .in[ARITHMETIC_F32] = {.unpack = unpack, .direct = direct, .gain = INPUT_GAIN},
#if NATIVE_BF16
    .in[ARITHMETIC_BF16] = {.unpack = unpack_paired, .direct = direct_paired, .gain = INPUT_GAIN},
#endif
    .in[ARITHMETIC_INTEGER] = {.unpack = AT_LEVEL(unpack_integers),
                               .direct = AT_LEVEL(direct_integers),
                               .gain = 0.25F / E4M3_AS_F16},
};
