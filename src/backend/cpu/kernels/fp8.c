/* FP8 weights: a byte each, input after input. */
#include "backend/cpu/kernels/panel.h"

#define STORED_BLOCK (BLOCK * PANEL)

INLINE void place(uint8_t *panel, size_t index, size_t half, vbits words) {
    UNROLL for (size_t i = 0; i < 4; i++) {
        store_low_bytes(panel + (4 * index + i) * PANEL + half * LANES, (vint)(words >> 8 * i));
    }
}

INLINE vfloat read_input(const uint8_t *block, size_t unit, size_t half) {
    return load_e4m3(block + unit * PANEL + half * LANES);
}

static void pack(uint8_t *panel, const struct weights *rows) {
    place_codes(panel, rows, place);
}

static void unpack(uint8_t *unpacked, const uint8_t *stored, size_t blocks) {
    unpack_blocks(unpacked, stored, blocks, STORED_BLOCK, false, read_input, NULL);
}

#if NATIVE_BF16
static void unpack_paired(uint8_t *unpacked, const uint8_t *stored, size_t blocks) {
    unpack_blocks(unpacked, stored, blocks, STORED_BLOCK, true, read_input, NULL);
}
#endif

static void direct(const struct tile *tile) {
    multiply_direct(tile, STORED_BLOCK, false, read_input, NULL);
}

static void encode(uint8_t *codes, uint8_t *block_scales, const float *values, size_t count,
                   float scale) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store_low_bytes(codes + i, encode_minifloat(E4M3, load(values + i) / scale));
    fp8_encode_row(codes + i, block_scales, values + i, count - i, scale);
}

static void round_run(float *output, const float *values, size_t count, float scale) {
    for (size_t i = 0; i < count; i += LANES) {
        vfloat scaled = load_up_to(values + i, count - i) / scale;
        store_up_to(output + i, round_to_minifloat(E4M3, scaled) * scale, count - i);
    }
}

const struct format_kernels AT_LEVEL(fp8_kernels) = {
    .pack_panel = pack,
    .encode = encode,
    .round = round_run,
    .in[ARITHMETIC_F32] = {.unpack = unpack, .direct = direct, .gain = 1 / E4M3_AS_F16},
#if NATIVE_BF16
    .in[ARITHMETIC_BF16] = {.unpack = unpack_paired, .gain = 1 / E4M3_AS_F16},
#endif
};
