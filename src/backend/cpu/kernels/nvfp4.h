/* NVFP4 on vectors: the layout of weights, and the rounding of values.
 *
 * A stored block is two words for each output, then a scale byte for each. A word holds eight
 * codes, those of even inputs in its low half, so that one shift brings a pair into place. */
#ifndef PARE_BACKEND_CPU_NVFP4_H
#define PARE_BACKEND_CPU_NVFP4_H

#include "backend/cpu/kernels/panel.h"

#define STORED_SCALES (4 * VECTOR_BYTES)
#define STORED_BLOCK (STORED_SCALES + PANEL)

_Static_assert((int)BLOCK == (int)NVFP4_BLOCK, "a block has one scale");

/* Where the code of input `k` lies among the four-bit fields of its word. */
INLINE size_t nibble_of(size_t k) {
    return k % 8 / 2 + k % 2 * 4;
}

/* A byte from `table` for each of a word's even nibbles, or for each of its odd ones. */
INLINE vbits look_up_codes(const int8_t table[16], const uint8_t *block, size_t word, size_t half,
                           size_t odd) {
    return lookup_bytes(table, (vbits)read_plain(block, word, half) >> 4 * odd & 0x0F0F0F0F);
}

INLINE vfloat read_block_scale(const uint8_t *block, size_t half) {
    return load_e4m3(block + STORED_SCALES + half * LANES);
}

/* LANES blocks, one in each lane, as nvfp4_encode_row scales them. */
struct scaled_blocks {
    vfloat values[BLOCK]; /* divided by their step, but not yet rounded */
    vfloat scale;
    vfloat poison; /* NaN for a block that is not finite, else 0 */
};

/* A block in each lane. Lanes from `count` on get zeros. */
INLINE void load_blocks(vfloat blocks[BLOCK], const float *values, size_t count) {
    UNROLL for (size_t k = 0; k < BLOCK; k += LANES) {
        UNROLL for (size_t lane = 0; lane < LANES; lane++) {
            blocks[k + lane] = lane < count ? load(values + lane * BLOCK + k) : splat(0);
        }
        transpose(blocks + k);
    }
}

INLINE void scale_blocks(struct scaled_blocks *blocks, const float *values, size_t count,
                         float tensor_scale) {
    load_blocks(blocks->values, values, count);
    /* Four short chains in place of one long one. */
    vfloat largest[4] = {0}, poison[4] = {0};
    UNROLL for (size_t k = 0; k < BLOCK; k++) {
        largest[k % 4] = larger(largest[k % 4], magnitude(blocks->values[k]));
        poison[k % 4] = fused(blocks->values[k], splat(0), poison[k % 4]);
    }
    vfloat amax = larger(larger(largest[0], largest[1]), larger(largest[2], largest[3]));
    blocks->poison = (poison[0] + poison[1]) + (poison[2] + poison[3]);
    vfloat wanted = amax / (E2M1.largest * tensor_scale);
    wanted = choose(wanted == 0, splat(1), larger(wanted, splat(NVFP4_SMALLEST_BLOCK_SCALE)));
    blocks->scale = round_to_minifloat(E4M3, wanted);
    vfloat step = blocks->scale * tensor_scale;
    UNROLL for (size_t k = 0; k < BLOCK; k++) {
        blocks->values[k] /= step;
    }
}

format_encoder AT_LEVEL(nvfp4_encode);
void AT_LEVEL(nvfp4_round)(float *output, const float *values, size_t count, float scale);
void AT_LEVEL(nvfp4_encode_scaled)(uint8_t *codes, struct scaled_values job,
                                   const float *log_scales);
void AT_LEVEL(nvfp4_scale_gradients)(float *result, struct scaled_values job,
                                     const float *gradients);

void AT_LEVEL(unpack_integers)(uint8_t *unpacked, const uint8_t *stored, size_t blocks);
tile_kernel AT_LEVEL(direct_integers);

#endif
