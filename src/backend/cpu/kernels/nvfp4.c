/* NVFP4 weights: packing, and products with inputs that are not quantized. */
#include "backend/cpu/kernels/nvfp4.h"

INLINE void place(uint8_t *panel, size_t index, size_t half, vbits words) {
    store(panel + index / 2 * STORED_BLOCK + vector_offset(index % 2, half),
          (vfloat)spread_nibbles(words));
}

static void pack(uint8_t *panel, const struct weights *rows) {
    size_t blocks = rows->columns / BLOCK;
    place_codes(panel, rows, place);
    for (size_t block = 0; block < blocks; block++)
        for (size_t row = 0; row < PANEL; row++)
            panel[block * STORED_BLOCK + STORED_SCALES + row] =
                row < rows->rows ? rows->block_scales[row * blocks + block] : 0;
}

#define INPUT_GAIN (E2M1_GAIN / E4M3_AS_F16)

static void unpack(uint8_t *unpacked, const uint8_t *stored, size_t blocks,
                   UNUSED struct panel_grids grids) {
    unpack_blocks(unpacked, stored, blocks, STORED_BLOCK, false, read_e2m1, read_block_scale);
}

static void direct(const struct tile *tile) {
    multiply_direct(tile, STORED_BLOCK, false, read_e2m1, read_block_scale);
}

#if NATIVE_BF16

/* A code's value times a block scale is exact in BF16. */
static void unpack_paired(uint8_t *unpacked, const uint8_t *stored, size_t blocks,
                          UNUSED struct panel_grids grids) {
    unpack_blocks(unpacked, stored, blocks, STORED_BLOCK, true, read_e2m1, read_block_scale);
}

static void direct_paired(const struct tile *tile) {
    multiply_direct(tile, STORED_BLOCK, true, read_e2m1_pair, read_block_scale);
}

#endif

const struct storage_kernels AT_LEVEL(nvfp4_kernels) = {
    .block_bytes = STORED_BLOCK,
    .pack_panel = pack,
    .in[ARITHMETIC_F32] = {.unpack = unpack, .direct = direct, .gain = INPUT_GAIN},
#if NATIVE_BF16
    .in[ARITHMETIC_BF16] = {.unpack = unpack_paired, .direct = direct_paired, .gain = INPUT_GAIN},
#endif
    .in[ARITHMETIC_INTEGER] = {.unpack = AT_LEVEL(unpack_integers),
                               .direct = AT_LEVEL(direct_integers),
                               .gain = 0.25F / E4M3_AS_F16},
};
