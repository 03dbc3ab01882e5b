/* The storages with grids: every quantized format but NVFP4 and per-tensor FP8. Integers are held
 * in two's complement around the middle of their range. */
#include "backend/cpu/kernels/elements.h"

#define BLOCK_BYTES(bits) ((size_t)(bits)*BLOCK * PANEL / 8)

/* Writes the grids behind the blocks. The reader gives elements that are `excess` times too large
 * even after its gain. Offsets become what is added. */
static void pack_grids(uint8_t *panel, const struct weights *rows, size_t block_bytes, float gain,
                       float excess) {
    const struct format_traits *format = format_traits(rows->rounding.format);
    bool offsets = format->grids && format->grids->has_offsets;
    float middle = (format->lowest + format->highest + 1) / 2;
    float *grids = (void *)(panel + divide_up(rows->columns, BLOCK) * block_bytes);
    size_t groups = rounding_groups(rows->rounding, rows->columns), stride = (1 + offsets) * PANEL;
    if (rows->rows < PANEL)
        memset(grids, 0, groups * stride * sizeof *grids);
    for (size_t row = 0; row < rows->rows; row++) {
        const uint8_t *frames = weights_slice(rows, row, 1).block_scales;
        for (size_t i = 0; i < groups; i++) {
            struct grid grid = row_grid(format, 1, frames, i);
            grids[i * stride + row] = grid.step / excess;
            if (offsets)
                grids[i * stride + PANEL + row] = (middle * grid.step - grid.offset) / gain;
        }
    }
}

struct grid_walk {
    const float *grids;
    size_t left; /* of the group's blocks */
};

INLINE size_t grid_floats(bool offsets) {
    return (offsets ? 2 : 1) * PANEL;
}

INLINE struct grid_walk first_grids(struct panel_grids grids, bool offsets) {
    return (struct grid_walk){grids.values +
                                  grids.first_block / grids.group_blocks * grid_floats(offsets),
                              grids.group_blocks - grids.first_block % grids.group_blocks};
}

INLINE void next_grids(struct grid_walk *walk, size_t group_blocks, bool offsets) {
    if (--walk->left == 0)
        *walk = (struct grid_walk){walk->grids + grid_floats(offsets), group_blocks};
}

INLINE vfloat on_grid(vfloat elements, const float *grids, size_t half, bool offsets) {
    vfloat steps = load(grids + half * LANES);
    /* Not fused: the product is rounded first, so that a zero point gives zero. */
    return offsets ? elements * steps + load(grids + PANEL + half * LANES) : elements * steps;
}

INLINE void unpack_on_grids(uint8_t *unpacked, const uint8_t *stored, size_t blocks,
                            struct panel_grids grids, size_t block_bytes, bool offsets, bool paired,
                            unit_reader *read) {
    struct grid_walk walk = first_grids(grids, offsets);
    for (size_t i = 0; i < blocks; i++, next_grids(&walk, grids.group_blocks, offsets)) {
        ROLLED for (size_t half = 0; half < 2; half++) {
            vfloat values[BLOCK];
            UNROLL for (size_t k = 0; k < BLOCK; k++) {
                values[k] = on_grid(read(stored, k, half), walk.grids, half, offsets);
            }
            store_units(unpacked, values, half, paired);
        }
        stored += block_bytes;
        unpacked += vector_offset(block_units(paired), 0);
    }
}

/* A step waits for the sum of its block. So does an offset where weights are paired, and it then
 * meets the sum of the inputs. */
INLINE void add_block(vfloat sums[][2], const uint8_t *operand, const uint8_t *block,
                      const float *grids, size_t height, bool offsets, bool paired,
                      unit_reader *read) {
    const bool early = offsets && !paired, late = offsets && paired;
    const vfloat ones = splat(float_from_bits(0x3F803F80));
    vfloat parts[DIRECT_ROWS][2] = {0}, totals[DIRECT_ROWS] = {0};
    UNROLL for (size_t unit = 0; unit < block_units(paired); unit++) {
        vfloat first = read(block, unit, 0), second = read(block, unit, 1);
        if (early) {
            first = on_grid(first, grids, 0, true);
            second = on_grid(second, grids, 1, true);
        }
        UNROLL for (size_t row = 0; row < height; row++) {
            vfloat input = load_splat(operand + 4 * (row * block_units(paired) + unit));
            parts[row][0] = multiply_add(paired, first, input, parts[row][0]);
            parts[row][1] = multiply_add(paired, second, input, parts[row][1]);
            if (late)
                totals[row] = multiply_add(true, ones, input, totals[row]);
        }
    }
    UNROLL for (size_t i = 0; i < 2 * height; i++) {
        vfloat *sum = &sums[i / 2][i % 2], part = parts[i / 2][i % 2];
        *sum = early ? *sum + part : fused(part, load(grids + i % 2 * LANES), *sum);
        if (late)
            *sum = fused(totals[i / 2], load(grids + PANEL + i % 2 * LANES), *sum);
    }
}

INLINE void direct_on_grids(const struct tile *tile, size_t height, size_t block_bytes,
                            bool offsets, bool paired, unit_reader *read) {
    struct grid_walk walk = first_grids(tile->grids, offsets);
    vfloat sums[DIRECT_ROWS][2] = {0};
    for (size_t i = 0; i < tile->blocks; i++) {
        fetch_ahead(tile, i);
        add_block(sums, tile->operand + i * height * 4 * block_units(paired),
                  tile->weights + i * block_bytes, walk.grids, height, offsets, paired, read);
        next_grids(&walk, tile->grids.group_blocks, offsets);
    }
    finish(tile, height, sums);
}

INLINE void multiply_on_grids(const struct tile *tile, size_t block_bytes, bool offsets,
                              bool paired, unit_reader *read) {
    if (tile->height == 1)
        direct_on_grids(tile, 1, block_bytes, offsets, paired, read);
    else if (tile->height == 2)
        direct_on_grids(tile, 2, block_bytes, offsets, paired, read);
    else
        direct_on_grids(tile, DIRECT_ROWS, block_bytes, offsets, paired, read);
}

/* Defines name_kernels. Only the arguments differ from one storage to the next. */
#define GRID_STORAGE(name, bytes, offsets, pack, read, reader_gain, direct_paired)                 \
    static void unpack_##name(uint8_t *to, const uint8_t *from, size_t blocks,                     \
                              struct panel_grids grids) {                                          \
        unpack_on_grids(to, from, blocks, grids, bytes, offsets, false, read);                     \
    }                                                                                              \
    static void pair_##name(uint8_t *to, const uint8_t *from, size_t blocks,                       \
                            struct panel_grids grids) {                                            \
        if (NATIVE_BF16)                                                                           \
            unpack_on_grids(to, from, blocks, grids, bytes, offsets, true, read);                  \
    }                                                                                              \
    static void direct_##name(const struct tile *tile) {                                           \
        multiply_on_grids(tile, bytes, offsets, false, read);                                      \
    }                                                                                              \
    const struct storage_kernels AT_LEVEL(name##_kernels) = {                                      \
        .block_bytes = (bytes),                                                                    \
        .pack_panel = (pack),                                                                      \
        .in[ARITHMETIC_F32] = {.unpack = unpack_##name,                                            \
                               .direct = direct_##name,                                            \
                               .gain = (reader_gain)},                                             \
        .in[ARITHMETIC_BF16] = {.unpack = pair_##name,                                             \
                                .direct = (direct_paired),                                         \
                                .gain = (reader_gain)},                                            \
    }

INLINE void place_nibbles(uint8_t *panel, size_t index, size_t half, vbits words) {
    store(panel + vector_offset(index, half), (vfloat)spread_nibbles(words));
}

static void pack_nibbles(uint8_t *panel, const struct weights *rows) {
    place_codes(panel, rows, place_nibbles);
    pack_grids(panel, rows, BLOCK_BYTES(4), TOP_BYTE_GAIN, 1);
}

static const int8_t centred[16] = {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7};

INLINE vfloat read_int4(const uint8_t *block, size_t k, size_t half) {
    return read_nibble(centred, block, k, half);
}

#if NATIVE_BF16
#define PAIRED(name) direct_pairs_##name

INLINE vfloat read_int4_pair(const uint8_t *block, size_t unit, size_t half) {
    return read_nibble_pair(centred, block, unit, half);
}

static void direct_pairs_e2m1(const struct tile *tile) {
    multiply_on_grids(tile, BLOCK_BYTES(4), false, true, read_e2m1_pair);
}

static void direct_pairs_int4(const struct tile *tile) {
    multiply_on_grids(tile, BLOCK_BYTES(4), false, true, read_int4_pair);
}

static void direct_pairs_int4_offset(const struct tile *tile) {
    multiply_on_grids(tile, BLOCK_BYTES(4), true, true, read_int4_pair);
}
#else
#define PAIRED(name) NULL
#endif

GRID_STORAGE(e2m1, BLOCK_BYTES(4), false, pack_nibbles, read_e2m1, E2M1_GAIN, PAIRED(e2m1));
GRID_STORAGE(int4, BLOCK_BYTES(4), false, pack_nibbles, read_int4, TOP_BYTE_GAIN, PAIRED(int4));
GRID_STORAGE(int4_offset, BLOCK_BYTES(4), true, pack_nibbles, read_int4, TOP_BYTE_GAIN,
             PAIRED(int4_offset));

static void pack_e4m3(uint8_t *panel, const struct weights *rows) {
    place_codes(panel, rows, place_e4m3);
    pack_grids(panel, rows, BLOCK_BYTES(8), 1, 1);
}

GRID_STORAGE(e4m3, BLOCK_BYTES(8), false, pack_e4m3, read_e4m3, 1 / E4M3_AS_F16, NULL);

static void pack_int8(uint8_t *panel, const struct weights *rows) {
    place_codes(panel, rows, place_plain);
    pack_grids(panel, rows, BLOCK_BYTES(8), 1, 1);
}

INLINE vfloat read_top_bits(vbits words, size_t byte, uint32_t mask) {
    return to_floats((vint)(words << (24 - 8 * byte) & mask));
}

INLINE vfloat read_int8(const uint8_t *block, size_t k, size_t half) {
    return read_top_bits((vbits)read_plain(block, k / 4, half), k % 4, 0xFF000000);
}

GRID_STORAGE(int8, BLOCK_BYTES(8), false, pack_int8, read_int8, TOP_BYTE_GAIN, NULL);

/* Five and six bits: three words, with a code in the top of each byte. The low bits of the three
 * hold the block's last four codes. */
INLINE void place_top_bits(uint8_t *panel, size_t index, size_t half, vbits tops) {
    uint8_t *block = panel + index / 4 * BLOCK_BYTES(6);
    if (index % 4 < 3) {
        place_plain(block, index % 4, half, tops);
        return;
    }
    UNROLL for (size_t i = 0; i < 3; i++) {
        place_plain(block, i, half,
                    (vbits)read_plain(block, i, half) | (tops >> (6 - 2 * i) & 0x03030303));
    }
}

INLINE void place_int5(uint8_t *panel, size_t index, size_t half, vbits words) {
    place_top_bits(panel, index, half, words << 3 ^ 0x80808080);
}

INLINE void place_int6(uint8_t *panel, size_t index, size_t half, vbits words) {
    place_top_bits(panel, index, half, words << 2 ^ 0x80808080);
}

static void pack_int6(uint8_t *panel, const struct weights *rows) {
    bool five = format_traits(rows->rounding.format)->bits == 5;
    if (five)
        place_codes(panel, rows, place_int5);
    else
        place_codes(panel, rows, place_int6);
    pack_grids(panel, rows, BLOCK_BYTES(6), TOP_BYTE_GAIN / 4, five ? 2 : 1);
}

INLINE vfloat read_int6(const uint8_t *block, size_t k, size_t half) {
    if (k < 12)
        return read_top_bits((vbits)read_plain(block, k / 4, half), k % 4, 0xFC000000);
    vbits words = {0};
    UNROLL for (size_t i = 0; i < 3; i++) {
        words |= ((vbits)read_plain(block, i, half) & 0x03030303) << (6 - 2 * i);
    }
    return read_top_bits(words, k % 4, 0xFC000000);
}

GRID_STORAGE(int6, BLOCK_BYTES(6), false, pack_int6, read_int6, TOP_BYTE_GAIN / 4, NULL);
GRID_STORAGE(int6_offset, BLOCK_BYTES(6), true, pack_int6, read_int6, TOP_BYTE_GAIN / 4, NULL);
