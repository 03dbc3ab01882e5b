/* FP8 weights under one scale. */
#include "backend/cpu/kernels/elements.h"

#define STORED_BLOCK (BLOCK * PANEL)

static void pack(uint8_t *panel, const struct weights *rows) {
    place_codes(panel, rows, place_e4m3);
}

static void unpack(uint8_t *unpacked, const uint8_t *stored, size_t blocks,
                   UNUSED struct panel_grids grids) {
    unpack_blocks(unpacked, stored, blocks, STORED_BLOCK, false, read_e4m3, NULL);
}

#if NATIVE_BF16
#define READ_UNIT read_e4m3_pair

static void unpack_paired(uint8_t *unpacked, const uint8_t *stored, size_t blocks,
                          UNUSED struct panel_grids grids) {
    for (size_t i = 0; i < blocks; i++, stored += STORED_BLOCK, unpacked += 2 * STORED_BLOCK)
        UNROLL for (size_t v = 0; v < BLOCK; v++) {
            store(unpacked + vector_offset(v / 2, v % 2), read_e4m3_pair(stored, v / 2, v % 2));
        }
}
#else
#define READ_UNIT read_e4m3
#endif

/* Each sum is one chain in the order of the inputs, as in the float tiles. */
INLINE void chain_rows(const struct tile *tile, size_t height) {
    const size_t units = block_units(NATIVE_BF16);
    const uint8_t *operand = tile->operand, *weights = tile->weights;
    vfloat sums[BLOCK][2] = {0};
    for (size_t i = 0; i < tile->blocks; i++, operand += 4 * FLOAT_TILE_ROWS * units) {
        fetch_ahead(tile, i);
        ROLLED for (size_t unit = 0; unit < units; unit += 2, weights += 2 * STORED_BLOCK / units) {
            add_units(sums, operand + 4 * unit, weights, 2, height, NATIVE_BF16, READ_UNIT);
        }
    }
    finish(tile, height, sums);
}

void AT_LEVEL(multiply_fp8)(const struct tile *tile) {
    if (tile->rows == 1)
        chain_rows(tile, 1);
    else if (tile->rows == 2)
        chain_rows(tile, 2);
    else if (tile->rows <= DIRECT_ROWS)
        chain_rows(tile, DIRECT_ROWS);
    else if (FLOAT_TILE_ROWS > 8 && tile->rows <= 8)
        chain_rows(tile, 8);
    else
        chain_rows(tile, FLOAT_TILE_ROWS);
}

static void direct(const struct tile *tile) {
    multiply_direct(tile, STORED_BLOCK, false, read_e4m3, NULL);
}

const struct storage_kernels AT_LEVEL(fp8_kernels) = {
    .block_bytes = STORED_BLOCK,
    .pack_panel = pack,
    .in[ARITHMETIC_F32] = {.unpack = unpack, .direct = direct, .gain = 1 / E4M3_AS_F16},
#if NATIVE_BF16
    .in[ARITHMETIC_BF16] = {.unpack = unpack_paired, .gain = 1 / E4M3_AS_F16},
#endif
};
