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
    float start;           /* ANCHOR - OFFSET * the sum of `doubled` */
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

/* To the nearest E2M1 value: round_to_minifloat in fewer steps, since the sign of 0 is moot. */
INLINE vfloat round_value(vfloat x) {
    x = larger(smaller(x, splat(E2M1.largest)), splat(-E2M1.largest));
    vfloat binade = larger((vfloat)((vbits)x & 0x7F800000), splat(1));
    return fused(binade, splat(-ANCHOR / 2), fused(binade, splat(ANCHOR / 2), x));
}

/* Two doubled values as bytes, each plus 128, in the low half of a lane. */
INLINE vbits two_bytes(vfloat low, vfloat high) {
    return (vbits)fused(high, splat(512), fused(low, splat(2), splat(ANCHOR + 0x8080)));
}

/* The words of struct input_block, with a block in each lane. */
INLINE void make_words(vfloat words[BLOCK], const struct scaled_blocks *blocks) {
    vfloat sum = splat(0);
    UNROLL for (size_t word = 0; word < 4; word++) {
        const vfloat *x = blocks->values + word / 2 * 8 + word % 2 * 2;
        vfloat a = round_value(x[0]), b = round_value(x[4]);
        vfloat c = round_value(x[1]), d = round_value(x[5]);
        words[word] = (vfloat)(((two_bytes(a, b) & 0xFFFF) | two_bytes(c, d) << 16) ^ 0x80808080);
        sum += (a + b) + (c + d);
    }
    words[4] = fused(sum, splat(-2 * OFFSET), splat(ANCHOR));
    words[5] = blocks->scale;
    words[6] = fused(blocks->scale, splat(-ANCHOR), blocks->poison);
}

/* Rows lie end to end, so a vector of blocks may span several. */
static void pack(uint8_t *operand, const struct input_rows *input) {
    const size_t row_blocks = input->width / BLOCK, total = input->rows * row_blocks;
    const size_t stride = input->height * sizeof(struct input_block);
    for (size_t first = 0, block = 0; first < total; first += LANES) {
        size_t count = size_min(total - first, LANES);
        struct scaled_blocks blocks;
        scale_blocks(&blocks, input->values + first * BLOCK, count, input->rounding.scale);
        vfloat words[BLOCK] = {0};
        make_words(words, &blocks);
        UNROLL for (size_t word = 0; word < INPUT_WORDS; word += LANES) {
            transpose(words + word);
        }
        for (size_t lane = 0; lane < count; lane++) {
            UNROLL for (size_t word = 0; word < INPUT_WORDS; word += LANES) {
                memcpy(operand + block * stride + 4 * word, &words[word + lane],
                       size_min(VECTOR_BYTES, sizeof(struct input_block)));
            }
            if (++block == row_blocks) {
                block = 0;
                operand += sizeof(struct input_block);
            }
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

void AT_LEVEL(unpack_integers)(uint8_t *unpacked, const uint8_t *stored, size_t blocks,
                               UNUSED struct panel_grids grids) {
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

INLINE void multiply_rows(const struct tile *tile, size_t height, bool stored) {
    const struct input_block *inputs = (const struct input_block *)tile->operand;
    vfloat sums[BLOCK][2] = {0};
    fetch_output(tile);
    for (size_t i = 0; i < tile->blocks; i++, inputs += height) {
        fetch_ahead(tile, i);
        struct weight_block weights[2];
        UNROLL for (size_t half = 0; half < 2; half++) {
            weights[half] = (stored ? read_stored : read_unpacked)(tile->weights, i, half);
        }
        UNROLL for (size_t row = 0; row < height; row++) {
            sums[row][0] = add_product(sums[row][0], &weights[0], &inputs[row]);
            sums[row][1] = add_product(sums[row][1], &weights[1], &inputs[row]);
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
                                                sizeof(struct weight_block[2]), pack, multiply};
