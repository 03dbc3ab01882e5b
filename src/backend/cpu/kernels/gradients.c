/* The gradients of the kernels in rows.c, and sums of gradients. */
#include "backend/cpu/kernels/activation.h"

static void rms_norm(const struct norm_gradients *job, size_t row, float *gain_sums) {
    struct norm norm = norm_at(job->norm, row);
    size_t width = norm.width;
    const float *input = job->input + row * width, *outer = job->output_gradient + row * width;
    float *result = job->input_gradient + row * width;
    vfloat squares = splat(0), overlap = splat(0);
    for (size_t i = 0; i < width; i += LANES) {
        vfloat x = load_up_to(input + i, width - i);
        squares += x * x;
        overlap = fused(load_up_to(outer + i, width - i) * load_gains(norm, i), x, overlap);
    }
    float factor = 1 / sqrtf(lane_sum(squares) / (float)width + norm.epsilon);
    float along = lane_sum(overlap) * factor / (float)width;
    for (size_t i = 0; i < width; i += LANES) {
        size_t left = width - i;
        vfloat normalized = load_up_to(input + i, left) * factor;
        vfloat gradient = load_up_to(outer + i, left);
        if (gain_sums)
            store_up_to(gain_sums + i, fused(gradient, normalized, load_up_to(gain_sums + i, left)),
                        left);
        gradient = (gradient * load_gains(norm, i) - normalized * along) * factor;
        store_up_to(result + i,
                    job->accumulate ? gradient + load_up_to(result + i, left) : gradient, left);
    }
}

static void activate(enum activation function, float *gate, float *up, const float *output_gradient,
                     size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        struct slope s = slope_of(function, load_up_to(gate + i, left));
        vfloat outer = load_up_to(output_gradient + i, left) * s.common;
        store_up_to(gate + i, (up ? outer * load_up_to(up + i, left) : outer) * s.slope, left);
        if (up)
            store_up_to(up + i, outer * s.value, left);
    }
}

static float dot(const float *a, const float *b, size_t count) {
    vfloat sum = splat(0);
    for (size_t i = 0; i < count; i += LANES)
        sum = fused(load_up_to(a + i, count - i), load_up_to(b + i, count - i), sum);
    return lane_sum(sum);
}

static void add(float *to, const float *from, size_t count) {
    for (size_t i = 0; i < count; i += LANES)
        store_up_to(to + i, load_up_to(to + i, count - i) + load_up_to(from + i, count - i),
                    count - i);
}

static double sum_squares(const float *values, size_t count) {
    double total = 0;
    for (size_t first = 0; first < count; first += SUM_RUN) {
        vfloat squares = splat(0);
        for (size_t i = first; i < size_min(first + SUM_RUN, count); i += LANES) {
            vfloat x = load_up_to(values + i, count - i);
            squares = fused(x, x, squares);
        }
        total += lane_sum(squares);
    }
    return total;
}

const struct gradient_kernels AT_LEVEL(gradient_kernels) = {rms_norm, activate, add, dot,
                                                            sum_squares};
