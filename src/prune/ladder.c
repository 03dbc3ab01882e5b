#include "prune/ladder.h"

#include <math.h>

static size_t power_within(size_t size) {
    size_t power = 1;
    while (2 * power <= size)
        power *= 2;
    return power;
}

/* A few dozen steps. Quantized formats want multiples of 32, and none gains from more than 256. */
static size_t default_divisor(size_t size) {
    return size_min(size_max(power_within(size / 24), size_min(power_within(size / 8), 32)), 256);
}

pare_status ladder_open(struct ladder *ladder, struct arena *arena,
                        const pare_prune_options *options, const struct dimension *dimension,
                        size_t size, size_t most_rungs) {
    bool is_depth = !dimension->kind && !dimension->is_channels;
    double cut = is_depth ? options->max_depth_pruning.value : options->max_width_pruning.value;
    size_t least =
        dimension->is_kept ? size : size_max((size_t)ceil((1 - cut) * (double)size - 1e-9), 1);
    least = size_max(least, dimension->axis.least);
    size_t step = !dimension->is_channels ? dimension->axis.step
                  : options->divisor      ? options->divisor
                                          : default_divisor(size);
    step *= size_max(divide_up((size - size_min(least, size)) / step, most_rungs), 1);
    size_t top = (size - 1) / step, bottom = divide_up(least, step);
    ladder->count = 1 + (top >= bottom ? top - bottom + 1 : 0);
    TRY(ARENA_ALLOC(arena, ladder->rungs, ladder->count));
    for (size_t i = 0; i < ladder->count; i++)
        ladder->rungs[i].size = i ? (top + 1 - i) * step : size;
    return PARE_OK;
}

void ladder_pick(const struct ladder *ladder, size_t count) {
    for (size_t i = 1; ladder->count > 1 && i <= count; i++)
        ladder->rungs[divide_up(i * (ladder->count - 1), count)].is_measured = true;
}

void ladder_interpolate(const struct ladder *ladder) {
    struct rung *above = ladder->rungs;
    for (struct rung *below = above + 1; below < ladder->rungs + ladder->count; below++) {
        if (!below->is_measured)
            continue;
        double rise = below->foreseen - above->foreseen;
        for (struct rung *at = above + 1; at < below; at++) {
            double share = rise > 0 ? (at->foreseen - above->foreseen) / rise
                                    : (double)(at - above) / (double)(below - above);
            at->kl = above->kl + share * (below->kl - above->kl);
        }
        above = below;
    }
}
