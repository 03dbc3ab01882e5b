/* Products in 16-bit integers, which some processors multiply twice as fast as floats.
 *
 * Both sides are first packed as floats. Each row of the operand and each output of the panel is
 * then scaled to a length of LENGTH, and rounded. By the Cauchy-Schwarz inequality no sum of their
 * products can overflow, so a whole stretch needs one step on each side and one conversion.
 *
 * The integers take the first half of the floats' room, and the steps follow them. */
#include <float.h>

#include "backend/cpu/kernels/panel.h"

#if FAST_SHORTS

/* Leaves room for the rounding errors in a length. */
#define LENGTH 32700.0F

#define PAIRS (BLOCK / 2)

/* Squares that underflow are made up for. Those that overflow, like values that are not finite,
 * give a step that spoils every sum. */
INLINE vfloat step_for(vfloat squares, size_t blocks) {
    return square_root(squares + (float)(blocks * BLOCK) * FLT_MIN) * (1 / LENGTH);
}

/* The nearest integer to values * gain, in the low half of each lane. */
INLINE vbits round_scaled(vfloat values, vfloat gain) {
    return (vbits)fused(values, gain, splat(0x1.8p23F));
}

INLINE void shorten_rows(uint8_t *operand, size_t blocks, size_t height) {
    vfloat squares[FLOAT_TILE_ROWS] = {0}, gains[FLOAT_TILE_ROWS];
    float steps[FLOAT_TILE_ROWS];
    for (size_t first = 0; first < blocks * height * BLOCK; first += height * BLOCK)
        UNROLL for (size_t row = 0; row < height; row++) {
            UNROLL for (size_t i = 0; i < BLOCK; i += LANES) {
                vfloat values = load(operand + 4 * (first + row * BLOCK + i));
                squares[row] = fused(values, values, squares[row]);
            }
        }
    UNROLL for (size_t row = 0; row < height; row++) {
        vfloat step = step_for(splat(lane_sum(squares[row])), blocks);
        steps[row] = step[0];
        gains[row] = 1 / step;
    }
    for (size_t first = 0; first < blocks * height * BLOCK; first += height * BLOCK)
        UNROLL for (size_t row = 0; row < height; row++) {
            UNROLL for (size_t i = 0; i < BLOCK; i += LANES) {
                size_t at = first + row * BLOCK + i;
                vshort shorts = low_halves(round_scaled(load(operand + 4 * at), gains[row]));
                memcpy(operand + 2 * at, &shorts, sizeof shorts);
            }
        }
    memcpy(operand + 2 * blocks * height * BLOCK, steps, height * sizeof *steps);
}

static void shorten_operand(uint8_t *operand, size_t blocks, size_t height) {
    if (height == FLOAT_TILE_ROWS)
        shorten_rows(operand, blocks, FLOAT_TILE_ROWS);
    else if (FLOAT_TILE_ROWS > 8 && height == 8)
        shorten_rows(operand, blocks, 8);
    else
        shorten_rows(operand, blocks, DIRECT_ROWS);
}

static void shorten_weights(uint8_t *to, const uint8_t *from, size_t blocks) {
    vfloat squares[4][2] = {0}, steps[2], gains[2];
    for (size_t k = 0; k < blocks * BLOCK; k += 4)
        UNROLL for (size_t i = 0; i < 8; i++) {
            vfloat values = read_plain(from, k + i / 2, i % 2);
            squares[i / 2][i % 2] = fused(values, values, squares[i / 2][i % 2]);
        }
    UNROLL for (size_t half = 0; half < 2; half++) {
        steps[half] = step_for(
            (squares[0][half] + squares[1][half]) + (squares[2][half] + squares[3][half]), blocks);
        gains[half] = 1 / steps[half];
    }
    for (size_t pair = 0; pair < blocks * PAIRS; pair++)
        UNROLL for (size_t half = 0; half < 2; half++) {
            vbits even = round_scaled(read_plain(from, 2 * pair, half), gains[half]);
            vbits odd = round_scaled(read_plain(from, 2 * pair + 1, half), gains[half]);
            place_plain(to, pair, half, (even & 0xFFFF) | odd << 16);
        }
    memcpy(to + vector_offset(blocks * PAIRS, 0), steps, sizeof steps);
}

INLINE void multiply_rows(const struct tile *tile, size_t height) {
    const uint8_t *operand = tile->operand, *weights = tile->weights;
    vint sums[FLOAT_TILE_ROWS][2] = {0};
    fetch_output(tile);
    for (size_t i = 0; i < tile->blocks; i++) {
        fetch_ahead(tile, i);
        UNROLL for (size_t pair = 0; pair < PAIRS; pair++) {
            vfloat first = read_plain(weights, pair, 0), second = read_plain(weights, pair, 1);
            UNROLL for (size_t row = 0; row < height; row++) {
                vfloat input = load_splat(operand + 4 * (row * PAIRS + pair));
                sums[row][0] = dot_shorts(sums[row][0], first, input);
                sums[row][1] = dot_shorts(sums[row][1], second, input);
            }
        }
        operand += 4 * height * PAIRS;
        weights += vector_offset(PAIRS, 0);
    }
    vfloat results[FLOAT_TILE_ROWS][2];
    UNROLL for (size_t row = 0; row < height; row++) {
        UNROLL for (size_t half = 0; half < 2; half++) {
            results[row][half] = to_floats(sums[row][half]) * load_splat(operand + 4 * row) *
                                 read_plain(weights, 0, half);
        }
    }
    finish(tile, height, results);
}

static void multiply_shorts(const struct tile *tile) {
    if (tile->height == FLOAT_TILE_ROWS)
        multiply_rows(tile, FLOAT_TILE_ROWS);
    else if (FLOAT_TILE_ROWS > 8 && tile->height == 8)
        multiply_rows(tile, 8);
    else
        multiply_rows(tile, DIRECT_ROWS);
}

const struct short_kernels AT_LEVEL(short_kernels) = {shorten_operand, shorten_weights,
                                                      multiply_shorts};

#endif
