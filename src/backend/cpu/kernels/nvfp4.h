/* NVFP4 on vectors: the layout of weights, and the rounding of values.
 *
 * A stored block is two words for each output, then a scale byte for each. */
#ifndef PARE_BACKEND_CPU_NVFP4_H
#define PARE_BACKEND_CPU_NVFP4_H

#include "backend/cpu/kernels/elements.h"

#define STORED_SCALES (4 * VECTOR_BYTES)
#define STORED_BLOCK (STORED_SCALES + PANEL)

_Static_assert((int)BLOCK == (int)NVFP4_BLOCK, "a block has one scale");

INLINE vfloat read_block_scale(const uint8_t *block, size_t half) {
    return load_e4m3(block + STORED_SCALES + half * LANES);
}

/* LANES blocks, one in each lane, as fit_grids scales them. */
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

void AT_LEVEL(unpack_integers)(uint8_t *unpacked, const uint8_t *stored, size_t blocks,
                               struct panel_grids grids);
tile_kernel AT_LEVEL(direct_integers);

#endif
