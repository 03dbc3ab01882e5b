/* The loops that every format's kernels share. A format supplies small inline functions that place
 * and read its weights, and the compiler folds them in.
 *
 * A unit is what one lane multiplies at a time: one input or, when paired, two. `half` picks the
 * first or the second vector of a panel. */
#ifndef PARE_BACKEND_CPU_PANEL_H
#define PARE_BACKEND_CPU_PANEL_H

#include "backend/cpu/kernels/kernels.h"

/* Stores the 32-bit word `index` of LANES rows. */
typedef void word_placer(uint8_t *panel, size_t index, size_t half, vbits words);
typedef vfloat unit_reader(const uint8_t *block, size_t unit, size_t half);
typedef vfloat scale_reader(const uint8_t *block, size_t half);

INLINE size_t vector_offset(size_t index, size_t half) {
    return (2 * index + half) * VECTOR_BYTES;
}

/* For weights that are stored as they are multiplied. */
INLINE vfloat read_plain(const uint8_t *block, size_t unit, size_t half) {
    return load(block + vector_offset(unit, half));
}

INLINE void place_plain(uint8_t *panel, size_t index, size_t half, vbits words) {
    store(panel + vector_offset(index, half), (vfloat)words);
}

INLINE size_t block_units(bool paired) {
    return paired ? BLOCK / 2 : BLOCK;
}

/* Hands `words` words of each row to `place`. Missing rows and bytes read as zero. */
INLINE void place_words(uint8_t *panel, const uint8_t *rows, size_t row_count, size_t row_bytes,
                        size_t words, word_placer *place) {
    for (size_t half = 0; half < 2; half++)
        for (size_t first = 0; first < words; first += LANES) {
            size_t bytes = size_min(left_of(row_bytes, 4 * first), VECTOR_BYTES);
            size_t count = size_min(left_of(row_count, half * LANES), LANES);
            vfloat square[LANES];
            if (bytes == VECTOR_BYTES && count == LANES) {
                UNROLL for (size_t i = 0; i < LANES; i++) {
                    square[i] = load(rows + (half * LANES + i) * row_bytes + 4 * first);
                }
            } else {
                memset(square, 0, sizeof square);
                for (size_t i = 0; bytes && i < count; i++)
                    memcpy(&square[i], rows + (half * LANES + i) * row_bytes + 4 * first, bytes);
            }
            transpose(square);
            for (size_t i = 0; i < size_min(words - first, LANES); i++)
                place(panel, first + i, half, (vbits)square[i]);
        }
}

INLINE void place_codes(uint8_t *panel, const struct weights *rows, word_placer *place) {
    enum format format = rows->rounding.format;
    place_words(panel, rows->codes, rows->rows, format_code_bytes(format, rows->columns),
                format_code_bytes(format, round_up(rows->columns, BLOCK)) / 4, place);
}

INLINE void store_units(uint8_t *unpacked, vfloat values[BLOCK], size_t half, bool paired) {
    UNROLL for (size_t unit = 0; unit < block_units(paired); unit++) {
#if NATIVE_BF16
        if (paired)
            values[unit] = pair_bf16(values[2 * unit], values[2 * unit + 1]);
#endif
        store(unpacked + vector_offset(unit, half), values[unit]);
    }
}

/* `read` gives single inputs, and `read_scale` may be NULL. */
INLINE void unpack_blocks(uint8_t *unpacked, const uint8_t *stored, size_t blocks,
                          size_t block_bytes, bool paired, unit_reader *read,
                          scale_reader *read_scale) {
    for (size_t i = 0; i < blocks; i++) {
        UNROLL for (size_t half = 0; half < 2; half++) {
            vfloat values[BLOCK];
            UNROLL for (size_t k = 0; k < BLOCK; k++) {
                values[k] = read(stored, k, half);
                if (read_scale)
                    values[k] *= read_scale(stored, half);
            }
            store_units(unpacked, values, half, paired);
        }
        stored += block_bytes;
        unpacked += vector_offset(block_units(paired), 0);
    }
}

INLINE void fetch_ahead(const struct tile *tile, size_t block) {
    uintptr_t first = tile->ahead + block * tile->ahead_bytes;
    for (size_t offset = 0; offset < tile->ahead_bytes; offset += LINE)
        __builtin_prefetch((const void *)(first + offset), 0, 2); // NOLINT(*-int-to-ptr)
}

INLINE void fetch_output(const struct tile *tile) {
    for (size_t row = 0; row < tile->rows; row++)
        for (size_t column = 0; column < tile->columns; column += LINE / sizeof(float))
            __builtin_prefetch(tile->output + row * tile->stride + column, 1);
}

/* Scales, adds and stores. `sums` has two vectors for each row. */
void AT_LEVEL(finish_tile)(const struct tile *tile, const vfloat *sums);

/* The same for a whole tile with one scale, straight from the registers. */
INLINE void finish_whole(const struct tile *tile, size_t height, vfloat sums[][2]) {
    const vfloat scale = splat(tile->scale);
    const size_t stride = tile->stride;
    const bool accumulates = tile->accumulate;
    float *output = tile->output;
    UNROLL for (size_t row = 0; row < height; row++, output += stride) {
        UNROLL for (size_t half = 0; half < 2; half++) {
            vfloat result = fused(sums[row][half], scale, splat(0));
            store(output + half * LANES,
                  accumulates ? result + load(output + half * LANES) : result);
        }
    }
}

/* The copy lets the compiler keep `sums` in registers until here. */
INLINE void finish(const struct tile *tile, size_t height, vfloat sums[][2]) {
    if (height > DIRECT_ROWS && tile->rows == height && tile->columns == PANEL && !tile->bias &&
        !tile->row_scales) {
        finish_whole(tile, height, sums);
        return;
    }
    vfloat copy[2 * BLOCK];
    UNROLL for (size_t row = 0; row < height; row++) {
        copy[2 * row] = sums[row][0];
        copy[2 * row + 1] = sums[row][1];
    }
    AT_LEVEL(finish_tile)(tile, copy);
}

/* The first `count` units from `weights` and `operand` on. */
INLINE void add_units(vfloat sums[][2], const uint8_t *operand, const uint8_t *weights,
                      size_t count, size_t height, bool paired, unit_reader *read) {
    UNROLL for (size_t unit = 0; unit < count; unit++) {
        vfloat first = read(weights, unit, 0), second = read(weights, unit, 1);
        UNROLL for (size_t row = 0; row < height; row++) {
            vfloat input = load_splat(operand + 4 * (row * block_units(paired) + unit));
            sums[row][0] = multiply_add(paired, first, input, sums[row][0]);
            sums[row][1] = multiply_add(paired, second, input, sums[row][1]);
        }
    }
}

/* Two units at a time, which take `step_bytes`: unrolled further, sums drift out of registers. */
INLINE void tall_rows(const struct tile *tile, size_t height, size_t step_bytes, bool paired,
                      unit_reader *read) {
    const uint8_t *operand = tile->operand, *weights = tile->weights;
    const size_t units = block_units(paired), operand_bytes = 4 * height * units;
    vfloat sums[BLOCK][2] = {0};
    fetch_output(tile);
    for (size_t i = 0; i < tile->blocks; i++, operand += operand_bytes) {
        fetch_ahead(tile, i);
        ROLLED for (size_t unit = 0; unit < units; unit += 2, weights += step_bytes) {
            UNROLL for (size_t line = 0; line < 8 * height; line += LINE) {
                __builtin_prefetch(operand + operand_bytes + 4 * height * unit + line);
            }
            add_units(sums, operand + 4 * unit, weights, 2, height, paired, read);
        }
    }
    finish(tile, height, sums);
}

INLINE void multiply_tall(const struct tile *tile, size_t step_bytes, bool paired,
                          unit_reader *read) {
    if (tile->height == FLOAT_TILE_ROWS)
        tall_rows(tile, FLOAT_TILE_ROWS, step_bytes, paired, read);
    else if (FLOAT_TILE_ROWS > 8 && tile->height == 8)
        tall_rows(tile, 8, step_bytes, paired, read);
    else
        tall_rows(tile, DIRECT_ROWS, step_bytes, paired, read);
}

/* Each block is summed apart: that makes room for its scale, and lets blocks overlap in time. */
INLINE void direct_rows(const struct tile *tile, size_t height, size_t block_bytes, bool paired,
                        unit_reader *read, scale_reader *read_scale) {
    vfloat sums[DIRECT_ROWS][2] = {0};
    for (size_t i = 0; i < tile->blocks; i++) {
        const uint8_t *block = tile->weights + i * block_bytes;
        vfloat parts[DIRECT_ROWS][2] = {0};
        fetch_ahead(tile, i);
        add_units(parts, tile->operand + i * height * 4 * block_units(paired), block,
                  block_units(paired), height, paired, read);
        UNROLL for (size_t half = 0; half < 2; half++) {
            UNROLL for (size_t row = 0; row < height; row++) {
                sums[row][half] =
                    read_scale ? fused(parts[row][half], read_scale(block, half), sums[row][half])
                               : parts[row][half] + sums[row][half];
            }
        }
    }
    finish(tile, height, sums);
}

INLINE void multiply_direct(const struct tile *tile, size_t block_bytes, bool paired,
                            unit_reader *read, scale_reader *read_scale) {
    if (tile->height == 1)
        direct_rows(tile, 1, block_bytes, paired, read, read_scale);
    else if (tile->height == 2)
        direct_rows(tile, 2, block_bytes, paired, read, read_scale);
    else
        direct_rows(tile, DIRECT_ROWS, block_bytes, paired, read, read_scale);
}

#endif
