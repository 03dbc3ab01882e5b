/* AdamW, on one block of moments. */
#include <float.h>

#include "backend/cpu/kernels/kernels.h"
#include "base/random.h"

/* Moments that no gradient feeds would decay into subnormals, which are slow. */
INLINE vfloat flush_below(vfloat x, float least) {
    return choose(magnitude(x) < least, splat(0), x);
}

static void update(const struct adamw *given, size_t block, struct wide_moment_block *moments) {
    const struct adamw job = *given;
    float *values = job.values + block * MOMENT_BLOCK;
    float *gradients = job.gradients + block * MOMENT_BLOCK;
    for (size_t i = 0; i < MOMENT_BLOCK; i += LANES) {
        vfloat gradient = flush_below(load(gradients + i) * job.gradient_scale, 1e-16F);
        vfloat mean = load(moments->means + i);
        mean = flush_below(fused(gradient - mean, splat(1 - job.beta1), mean), 1e-25F);
        vfloat square = flush_below(
            fused(gradient * (1 - job.beta2), gradient, load(moments->squares + i) * job.beta2),
            1e-36F);
        vfloat step = mean / fused(square_root(square), splat(job.root_gain), splat(job.epsilon));
        store(values + i, fused(step, splat(-job.step_size), load(values + i) * job.decay));
        store(gradients + i, splat(0));
        store(moments->means + i, mean);
        store(moments->squares + i, square);
    }
}

static void widen(struct wide_moment_block *wide, const struct moment_block *narrow) {
    for (size_t i = 0; i < MOMENT_BLOCK; i += LANES) {
        vfloat mean = to_floats(load_signed_bytes((const uint8_t *)narrow->means + i));
        vfloat root = to_floats(load_signed_bytes(narrow->roots + i) & 255);
        root *= root * (narrow->largest_root / (255 * 255));
        store(wide->means + i, mean * magnitude(mean) * (narrow->largest_mean / (127 * 127)));
        store(wide->squares + i, root * root);
    }
}

/* Rounds `x`, which is not negative, up with the chance of its fraction. */
INLINE vint round_by_chance(vfloat x, vbits sixteen_bits, float most) {
    return __builtin_convertvector(
        smaller(splat(most), x + to_floats((vint)sixteen_bits) * 0x1p-16F), vint);
}

static void narrow(struct moment_block *result, struct wide_moment_block *wide, uint32_t seed) {
    vfloat largest_mean = splat(0), largest_root = splat(0);
    for (size_t i = 0; i < MOMENT_BLOCK; i += LANES) {
        vfloat root = square_root(load(wide->squares + i));
        store(wide->squares + i, root);
        largest_mean = larger(largest_mean, magnitude(load(wide->means + i)));
        largest_root = larger(largest_root, root);
    }
    result->largest_mean = lane_max(largest_mean);
    result->largest_root = lane_max(largest_root);
    float mean_gain = 1 / fmaxf(result->largest_mean, FLT_MIN);
    float root_gain = 1 / fmaxf(result->largest_root, FLT_MIN);
    uint32_t start = (uint32_t)random_mix(seed);
    for (size_t i = 0; i < MOMENT_BLOCK; i += LANES) {
        vbits noise = ((vbits)lane_numbers() + start + (uint32_t)i) * 0x9E3779B1U;
        noise = (noise ^ noise >> 15) * 0x85EBCA6BU;
        noise ^= noise >> 13;
        vfloat mean = load(wide->means + i), root = load(wide->squares + i);
        vint size =
            round_by_chance(127 * square_root(magnitude(mean) * mean_gain), noise >> 16, 127);
        store_low_bytes(result->means + i, (size ^ (mean < 0)) - (mean < 0));
        /* A root of zero under a mean that is not would make a huge step. */
        vfloat code = choose(root > 0, larger(splat(1), 255 * square_root(root * root_gain)), root);
        store_low_bytes(result->roots + i, round_by_chance(code, noise & 0xFFFF, 255));
    }
}

void AT_LEVEL(adamw_block)(const struct adamw *job, size_t block) {
    if (!job->narrow) {
        update(job, block, (struct wide_moment_block *)job->moments + block);
        return;
    }
    struct moment_block *moments = (struct moment_block *)job->moments + block;
    struct wide_moment_block wide;
    widen(&wide, moments);
    update(job, block, &wide);
    narrow(moments, &wide, job->noise + (uint32_t)block);
}
