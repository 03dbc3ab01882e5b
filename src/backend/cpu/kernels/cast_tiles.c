/* The forward product of blockwise FP8, from stored weights. It has the sums of a contraction: one
 * chain over each group of inputs, which is then added to the output under its two steps. */
#include "backend/cpu/kernels/casting.h"
#include "backend/cpu/kernels/elements.h"

#define GROUP_BLOCKS (FP8_LARGEST_TILE / BLOCK)
#define UNITS ((size_t)(NATIVE_BF16 ? BLOCK / 2 : BLOCK))

#define ROWS FLOAT_TILE_ROWS

/* Decoding takes registers, which a higher tile would lack. */
enum {
    DECODED_ROWS = ROWS < 8 ? ROWS : 8 // NOLINT(*-branch-clone): where they are equal
};

/* One group of a tile's rows. Their steps take a line of the cache. */
struct group {
    float steps[LINE / sizeof(float)];
    uint32_t units[GROUP_BLOCKS][ROWS][UNITS];
};

INLINE void cast_group(struct group *group, size_t row, const float *values, size_t count,
                       struct fp8_scheme scheme) {
    vfloat amax = splat(0);
    for (size_t i = 0; i < count; i += LANES)
        amax = larger(amax, size_for_amax(load_up_to(values + i, count - i)));
    vfloat scale = scales_for(scheme, splat(lane_max(amax)));
    group->steps[row] = 1 / scale[0];
    for (size_t i = 0; i < round_up(count, BLOCK); i += LANES) {
        vfloat elements = i < count
                              ? round_to_minifloat(E4M3, load_up_to(values + i, count - i) * scale)
                              : splat(0);
#if NATIVE_BF16
        vfloat halves = narrow_bf16(elements, splat(0));
        memcpy(group->units[i / BLOCK][row], &halves, sizeof halves / 2);
#else
        store(&group->units[i / BLOCK][row][i % BLOCK], elements);
#endif
    }
}

static size_t height_for(size_t rows, bool is_one_of_many) {
    return rows <= 2 && !is_one_of_many ? rows
           : rows <= 4                  ? 4
           : rows <= DECODED_ROWS       ? DECODED_ROWS
                                        : ROWS;
}

/* Rows up to the kernel's height are zeros. */
static void pack(uint8_t *operand, const float *values, size_t rows, size_t width,
                 struct fp8_scheme scheme) {
    for (size_t first = 0; first < width; first += FP8_LARGEST_TILE) {
        struct group *group = (struct group *)operand + first / FP8_LARGEST_TILE;
        for (size_t row = 0; row < rows; row++)
            cast_group(group, row, values + row * width + first,
                       size_min(FP8_LARGEST_TILE, width - first), scheme);
        for (size_t row = rows; row < height_for(rows, true); row++) {
            group->steps[row] = 0;
            for (size_t i = 0; i < GROUP_BLOCKS; i++)
                memset(group->units[i][row], 0, sizeof group->units[i][row]);
        }
    }
}

INLINE void add_two_units(vfloat sums[][2], const void *operand, const uint8_t *weights,
                          size_t height, bool decodes, uint8_t *kept) {
    vfloat units[4];
    if (decodes)
        read_two_e4m3_units(units, weights);
    UNROLL for (size_t i = 0; kept && i < 4; i++) {
        store(kept + i * VECTOR_BYTES, units[i]);
    }
    add_units(sums, operand, decodes ? (const uint8_t *)units : weights, 2, height, NATIVE_BF16,
              read_plain);
}

INLINE void add_group(vfloat totals[][2], const struct tile *tile, size_t index, size_t height,
                      bool decodes, uint8_t *kept) {
    const struct group *group = (const struct group *)tile->operand + index;
    const size_t first = index * GROUP_BLOCKS;
    const size_t unit_bytes = decodes ? BLOCK * PANEL / UNITS : vector_offset(1, 0);
    const uint8_t *weights = tile->weights + first * UNITS * unit_bytes;
    vfloat sums[ROWS][2] = {0};
    for (size_t i = 0; i < size_min(GROUP_BLOCKS, tile->blocks - first); i++) {
        fetch_ahead(tile, first + i);
        ROLLED for (size_t unit = 0; unit < UNITS; unit += 2, weights += 2 * unit_bytes) {
            add_two_units(sums, &group->units[i][0][unit], weights, height, decodes,
                          kept ? kept + vector_offset((first + i) * UNITS + unit, 0) : NULL);
        }
    }
    /* A panel lies within one tile of the weights. */
    const float step = tile->grids.values[index * PANEL];
    UNROLL for (size_t row = 0; row < height; row++) {
        vfloat scale = splat(group->steps[row] * step * (1 / E4M3_AS_F16));
        totals[row][0] = fused(sums[row][0], scale, totals[row][0]);
        totals[row][1] = fused(sums[row][1], scale, totals[row][1]);
    }
}

/* Apart, so that the totals stay in memory and leave the registers to the sums. */
__attribute__((noinline)) static void add_stored(vfloat totals[][2], const struct tile *tile,
                                                 size_t index, size_t height) {
    if (height == 1)
        add_group(totals, tile, index, 1, true, NULL);
    else if (height == 2)
        add_group(totals, tile, index, 2, true, NULL);
    else if (height == 4)
        add_group(totals, tile, index, 4, true, NULL);
    else
        add_group(totals, tile, index, DECODED_ROWS, true, NULL);
}

__attribute__((noinline, nonnull)) static void add_and_keep(vfloat totals[][2],
                                                            const struct tile *tile, size_t index,
                                                            size_t height, uint8_t *kept) {
    if (height == 2)
        add_group(totals, tile, index, 2, true, kept);
    else if (height == 4)
        add_group(totals, tile, index, 4, true, kept);
    else
        add_group(totals, tile, index, DECODED_ROWS, true, kept);
}

__attribute__((noinline)) static void add_unpacked(vfloat totals[][2], const struct tile *tile,
                                                   size_t index, size_t height) {
    // NOLINTBEGIN(*-branch-clone): at some levels these heights are equal
    if (height == 4)
        add_group(totals, tile, index, 4, false, NULL);
    else if (ROWS > DECODED_ROWS && height == ROWS)
        add_group(totals, tile, index, ROWS, false, NULL);
    else
        add_group(totals, tile, index, DECODED_ROWS, false, NULL);
    // NOLINTEND(*-branch-clone)
}

static void multiply(const struct tile *tile, bool is_unpacked, uint8_t *kept) {
    size_t height = size_max(height_for(tile->rows, is_unpacked), kept ? 2 : 1);
    vfloat totals[ROWS][2];
    for (size_t i = 0; i < 2 * height; i++) {
        size_t row = i / 2, column = i % 2 * LANES, left = left_of(tile->columns, column);
        vfloat *total = &totals[row][i % 2];
        *total = tile->bias && left ? load_up_to(tile->bias + column, left) : splat(0);
        if (tile->accumulate && left && row < tile->rows)
            *total += load_up_to(tile->output + row * tile->stride + column, left);
    }
    fetch_output(tile);
    /* The steps lie behind the panel's codes. */
    for (size_t index = 0; !is_unpacked && index * GROUP_BLOCKS < tile->blocks; index++)
        __builtin_prefetch(tile->grids.values + index * PANEL);
    for (size_t index = 0; index * GROUP_BLOCKS < tile->blocks; index++)
        if (kept)
            add_and_keep(totals, tile, index, height, kept);
        else
            (is_unpacked ? add_unpacked : add_stored)(totals, tile, index, height);
    for (size_t row = 0; row < tile->rows; row++)
        for (size_t column = 0; column < tile->columns; column += LANES)
            store_up_to(tile->output + row * tile->stride + column, totals[row][column / LANES],
                        tile->columns - column);
}

const struct cast_tiling AT_LEVEL(cast_tiling) = {ROWS, DECODED_ROWS, sizeof(struct group), pack,
                                                  multiply};
