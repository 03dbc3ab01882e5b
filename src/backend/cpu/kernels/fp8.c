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
static void unpack_paired(uint8_t *unpacked, const uint8_t *stored, size_t blocks,
                          UNUSED struct panel_grids grids) {
    for (size_t at = 0; at < blocks * STORED_BLOCK; at += 2 * VECTOR_BYTES) {
        vfloat units[4];
        read_two_e4m3_units(units, stored + at);
        UNROLL for (size_t i = 0; i < 4; i++) {
            store(unpacked + 2 * at + i * VECTOR_BYTES, units[i]);
        }
    }
}
#endif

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
