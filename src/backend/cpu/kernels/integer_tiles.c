/* NVFP4 times NVFP4, in integers.
 *
 * Twice an E2M1 value is a whole number within 12, so a block's dot product is exact. Processors
 * multiply unsigned by signed bytes: weights get OFFSET added, and each sum starts low by OFFSET
 * times the inputs' sum. It also starts at the bits of ANCHOR, so that it ends as the bits of the
 * float ANCHOR + dot. One fused step then removes ANCHOR and applies the input's scale, exactly,
 * and a second applies the weight's. No conversion is needed. */
#include "backend/cpu/kernels/nvfp4.h"

#define OFFSET 12
#define ANCHOR 0x1.8p23F

struct input_block {
    int8_t doubled[BLOCK]; /* in the order of look_up_codes */
    uint32_t start;
    float scale;
    float anchor_removal; /* -ANCHOR * scale */
    uint32_t padding;
};

enum {
    INPUT_WORDS = sizeof(struct input_block) / 4
};

/* One half of a panel's block. */
struct weight_block {
    vbits bytes[4];
    vfloat scale;
};

static void pack_row(uint8_t *operand, size_t stride, const float *row, size_t width,
                     struct rounding rounding, UNUSED bool narrow) {
    for (size_t first = 0; first < width / BLOCK; first += LANES) {
        size_t count = size_min(width / BLOCK - first, LANES);
        struct scaled_blocks blocks;
        scale_blocks(&blocks, row + first * BLOCK, count, rounding.scale);
        /* The words of struct input_block, with a block in each lane. */
        vfloat words[BLOCK] = {0};
        vbits sum = {0};
        UNROLL for (size_t k = 0; k < BLOCK; k++) {
            /* The low bits of this float are the doubled value in two's complement. */
            vbits doubled =
                (vbits)(round_to_minifloat(E2M1, blocks.values[k]) + ANCHOR / 2) & 0xFFFF;
            size_t word = k / 8 * 2 + nibble_of(k) % 2, shift = nibble_of(k) / 2 * 8;
            words[word] = (vfloat)((vbits)words[word] | (doubled & 0xFF) << shift);
            sum += doubled;
        }
        words[4] = (vfloat)((int32_t)float_bits(ANCHOR) - OFFSET * ((vint)(sum << 16) >> 16));
        words[5] = blocks.scale;
        words[6] = fused(blocks.scale, splat(-ANCHOR), blocks.poison);
        UNROLL for (size_t word = 0; word < INPUT_WORDS; word += LANES) {
            transpose(words + word);
            for (size_t lane = 0; lane < count; lane++)
                memcpy(operand + (first + lane) * stride + 4 * word, &words[word + lane],
                       size_min(VECTOR_BYTES, sizeof(struct input_block)));
        }
    }
}

INLINE struct weight_block read_stored(const uint8_t *weights, size_t index, size_t half) {
    static const int8_t raised[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
    const uint8_t *block = weights + index * STORED_BLOCK;
    return (struct weight_block){
        {look_up_codes(raised, block, 0, half, 0), look_up_codes(raised, block, 0, half, 1),
         look_up_codes(raised, block, 1, half, 0), look_up_codes(raised, block, 1, half, 1)},
        read_block_scale(block, half)};
}

INLINE struct weight_block read_unpacked(const uint8_t *weights, size_t index, size_t half) {
    const struct weight_block *block = (const struct weight_block *)weights + 2 * index + half;
    return (struct weight_block){
        {block->bytes[0], block->bytes[1], block->bytes[2], block->bytes[3]}, block->scale};
}

void AT_LEVEL(unpack_integers)(uint8_t *unpacked, const uint8_t *stored, size_t blocks) {
    for (size_t i = 0; i < blocks; i++)
        UNROLL for (size_t half = 0; half < 2; half++) {
            ((struct weight_block *)unpacked)[2 * i + half] = read_stored(stored, i, half);
        }
}

INLINE vfloat add_product(vfloat sum, const struct weight_block *weights,
                          const struct input_block *input) {
    vint anchored = dot_block((vint)load_splat(&input->start), weights->bytes, input->doubled);
    vfloat scaled = fused((vfloat)anchored, splat(input->scale), splat(input->anchor_removal));
    return fused(scaled, weights->scale, sum);
}

/* With few registers, the halves of the panel take turns. */
INLINE void multiply_rows(const struct tile *tile, size_t height, bool stored) {
    vfloat sums[BLOCK][2] = {0};
    fetch_output(tile);
    UNROLL for (size_t first = 0; first < 2; first += INTEGER_TILE_VECTORS) {
        const struct input_block *inputs = (const struct input_block *)tile->operand;
        for (size_t i = 0; i < tile->blocks; i++, inputs += height) {
            if (first == 0)
                fetch_ahead(tile, i);
            struct weight_block weights[INTEGER_TILE_VECTORS];
            UNROLL for (size_t v = 0; v < INTEGER_TILE_VECTORS; v++) {
                weights[v] = stored ? read_stored(tile->weights, i, first + v)
                                    : read_unpacked(tile->weights, i, first + v);
            }
            UNROLL for (size_t row = 0; row < height; row++) {
                UNROLL for (size_t v = 0; v < INTEGER_TILE_VECTORS; v++) {
                    sums[row][first + v] =
                        add_product(sums[row][first + v], &weights[v], &inputs[row]);
                }
            }
        }
    }
    finish(tile, height, sums);
}

void AT_LEVEL(direct_integers)(const struct tile *tile) {
    if (tile->height == 1)
        multiply_rows(tile, 1, true);
    else if (tile->height == 2)
        multiply_rows(tile, 2, true);
    else
        multiply_rows(tile, DIRECT_ROWS, true);
}

static void multiply(const struct tile *tile) {
    _Static_assert(INTEGER_TILE_ROWS <= 8, "no height lies between DIRECT_ROWS and the most");
    if (tile->height == DIRECT_ROWS)
        multiply_rows(tile, DIRECT_ROWS, false);
    else
        multiply_rows(tile, INTEGER_TILE_ROWS, false);
}

const struct tiling AT_LEVEL(integer_tiling) = {INTEGER_TILE_ROWS, sizeof(struct input_block),
                                                sizeof(struct weight_block[2]), pack_row, multiply};
