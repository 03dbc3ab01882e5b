/* Dense weights. In a block, F32 and F16 lie input after input, and BF16 in pairs of inputs. */
#include "backend/cpu/kernels/panel.h"

#define WIDE_BLOCK sizeof(float[BLOCK][PANEL])
#define NARROW_BLOCK sizeof(uint16_t[BLOCK][PANEL])

static void pack_f32(uint8_t *panel, const struct weights *rows) {
    place_codes(panel, rows, place_plain);
}

static void direct_f32(const struct tile *tile) {
    multiply_direct(tile, WIDE_BLOCK, false, read_plain, NULL);
}

const struct storage_kernels AT_LEVEL(f32_kernels) = {
    .block_bytes = WIDE_BLOCK,
    .pack_panel = pack_f32,
    .in[ARITHMETIC_F32] = {.direct = direct_f32, .gain = 1},
};

INLINE void place_f16(uint8_t *panel, size_t index, size_t half, vbits words) {
    vshort even = low_halves(words), odd = low_halves(words >> 16);
    memcpy(panel + vector_offset(2 * index, half) / 2, &even, sizeof even);
    memcpy(panel + vector_offset(2 * index + 1, half) / 2, &odd, sizeof odd);
}

INLINE vfloat read_f16(const uint8_t *block, size_t unit, size_t half) {
    vshort halves;
    memcpy(&halves, block + vector_offset(unit, half) / 2, sizeof halves);
    return widen_f16(halves);
}

static void pack_f16(uint8_t *panel, const struct weights *rows) {
    place_codes(panel, rows, place_f16);
}

static void unpack_f16(uint8_t *unpacked, const uint8_t *stored, size_t blocks,
                       UNUSED struct panel_grids grids) {
    unpack_blocks(unpacked, stored, blocks, NARROW_BLOCK, false, read_f16, NULL);
}

static void direct_f16(const struct tile *tile) {
    multiply_direct(tile, NARROW_BLOCK, false, read_f16, NULL);
}

const struct storage_kernels AT_LEVEL(f16_kernels) = {
    .block_bytes = NARROW_BLOCK,
    .pack_panel = pack_f16,
    .in[ARITHMETIC_F32] = {.unpack = unpack_f16, .direct = direct_f16, .gain = 1},
};

/* Even inputs come first, so an odd one finds the low halves in place. */
INLINE void place_narrowed_f32(uint8_t *panel, size_t index, size_t half, vbits words) {
    vbits rounded = (vbits)round_to_bf16((vfloat)words);
    place_plain(panel, index / 2, half,
                index % 2 ? rounded | (vbits)read_plain(panel, index / 2, half) : rounded >> 16);
}

INLINE void place_narrowed_f16(uint8_t *panel, size_t index, size_t half, vbits words) {
    place_narrowed_f32(panel, 2 * index, half, (vbits)widen_f16(low_halves(words)));
    place_narrowed_f32(panel, 2 * index + 1, half, (vbits)widen_f16(low_halves(words >> 16)));
}

INLINE vfloat read_bf16(const uint8_t *block, size_t unit, size_t half) {
    vbits pairs = (vbits)read_plain(block, unit / 2, half);
    return (vfloat)(unit % 2 ? pairs & 0xFFFF0000 : pairs << 16);
}

static void pack_bf16(uint8_t *panel, const struct weights *rows) {
    if (rows->rounding.format == FORMAT_F32)
        place_codes(panel, rows, place_narrowed_f32);
    else if (rows->rounding.format == FORMAT_F16)
        place_codes(panel, rows, place_narrowed_f16);
    else
        place_codes(panel, rows, place_plain);
}

static void unpack_bf16(uint8_t *unpacked, const uint8_t *stored, size_t blocks,
                        UNUSED struct panel_grids grids) {
    unpack_blocks(unpacked, stored, blocks, NARROW_BLOCK, false, read_bf16, NULL);
}

static void direct_bf16(const struct tile *tile) {
    multiply_direct(tile, NARROW_BLOCK, false, read_bf16, NULL);
}

static void tall_bf16(const struct tile *tile) {
    multiply_tall(tile, vector_offset(1, 0), false, read_bf16);
}

#if NATIVE_BF16
static void direct_bf16_paired(const struct tile *tile) {
    multiply_direct(tile, NARROW_BLOCK, true, read_plain, NULL);
}
#endif

const struct storage_kernels AT_LEVEL(bf16_kernels) = {
    .block_bytes = NARROW_BLOCK,
    .pack_panel = pack_bf16,
    .in[ARITHMETIC_F32] = {.unpack = unpack_bf16,
                           .direct = direct_bf16,
                           .gain = 1,
                           .tall = tall_bf16},
#if NATIVE_BF16
    .in[ARITHMETIC_BF16] = {.direct = direct_bf16_paired, .gain = 1},
#endif
};
