#include "train/moments.h"

#include <math.h>
#include <string.h>

#include "backend/training.h"

union any_block {
    struct moment_block narrow;
    struct wide_moment_block wide;
};

static struct wide_moment_block widen(const union any_block *block, bool is_narrow) {
    if (!is_narrow)
        return block->wide;
    struct wide_moment_block wide;
    for (size_t i = 0; i < MOMENT_BLOCK; i++) {
        float mean = (float)block->narrow.means[i] / 127,
              root = (float)block->narrow.roots[i] / 255;
        root *= root * block->narrow.largest_root;
        wide.means[i] = mean * fabsf(mean) * block->narrow.largest_mean;
        wide.squares[i] = root * root;
    }
    return wide;
}

static float code_of(float size, float largest, float most) {
    return size > 0 ? roundf(most * sqrtf(size / largest)) : 0;
}

static struct moment_block narrow(const struct wide_moment_block *wide) {
    struct moment_block block = {0};
    for (size_t i = 0; i < MOMENT_BLOCK; i++) {
        block.largest_mean = fmaxf(block.largest_mean, fabsf(wide->means[i]));
        block.largest_root = fmaxf(block.largest_root, sqrtf(wide->squares[i]));
    }
    for (size_t i = 0; i < MOMENT_BLOCK; i++) {
        float mean = wide->means[i], root = sqrtf(wide->squares[i]);
        block.means[i] = (int8_t)copysignf(code_of(fabsf(mean), block.largest_mean, 127), mean);
        /* A root of zero under a mean that is not would make a huge step. */
        block.roots[i] =
            (uint8_t)fmaxf(code_of(root, block.largest_root, 255), root > 0 ? 1.F : 0.F);
    }
    return block;
}

/* `part` lies within one block on both sides. */
static pare_status patch_block(const struct optimizer *optimizer, const struct moment_move *move,
                               struct overlap part) {
    const bool is_narrow = optimizer->settings.narrow;
    const size_t bytes = moment_bytes(MOMENT_BLOCK, is_narrow);
    const size_t place = move->to + moment_bytes(part.to, is_narrow);
    union any_block block;
    memcpy(&block, move->from + moment_bytes(part.from, is_narrow), bytes);
    const struct wide_moment_block from = widen(&block, is_narrow);
    TRY(optimizer_read(optimizer, &block, place, bytes));
    struct wide_moment_block to = widen(&block, is_narrow);
    for (size_t i = 0; i < part.count; i++) {
        to.means[part.to % MOMENT_BLOCK + i] = from.means[part.from % MOMENT_BLOCK + i];
        to.squares[part.to % MOMENT_BLOCK + i] = from.squares[part.from % MOMENT_BLOCK + i];
    }
    block = is_narrow ? (union any_block){.narrow = narrow(&to)} : (union any_block){.wide = to};
    return optimizer_write(optimizer, place, &block, bytes);
}

pare_status moments_move(const struct optimizer *optimizer, struct moment_move move) {
    const bool is_narrow = optimizer->settings.narrow;
    for (struct overlap rest = move.overlap; rest.count;) {
        size_t offset = size_max(rest.from % MOMENT_BLOCK, rest.to % MOMENT_BLOCK);
        struct overlap part = {rest.from, rest.to, size_min(rest.count, MOMENT_BLOCK - offset)};
        if (!offset && (move.ends_both || rest.count >= MOMENT_BLOCK)) {
            part.count = move.ends_both ? rest.count : rest.count - rest.count % MOMENT_BLOCK;
            TRY(optimizer_write(optimizer, move.to + moment_bytes(part.to, is_narrow),
                                move.from + moment_bytes(part.from, is_narrow),
                                moment_bytes(round_up(part.count, MOMENT_BLOCK), is_narrow)));
        } else {
            TRY(patch_block(optimizer, &move, part));
        }
        rest =
            (struct overlap){rest.from + part.count, rest.to + part.count, rest.count - part.count};
    }
    return PARE_OK;
}
