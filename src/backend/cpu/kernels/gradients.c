/* The gradients of the kernels in rows.c, and sums of gradients. */
#include "backend/cpu/kernels/kernels.h"

static void rms_norm(const struct norm_gradients *job, size_t row, float *gain_sums) {
    size_t width = job->width;
    const float *input = job->input + row * width, *outer = job->output_gradient + row * width;
    float *result = job->input_gradient + row * width;
    vfloat squares = splat(0), dot = splat(0);
    for (size_t i = 0; i < width; i += LANES) {
        vfloat x = load_up_to(input + i, width - i);
        squares += x * x;
        dot =
            fused(load_up_to(outer + i, width - i) * load_up_to(job->gains + i, width - i), x, dot);
    }
    float factor = 1 / sqrtf(lane_sum(squares) / (float)width + job->epsilon);
    float along = lane_sum(dot) * factor / (float)width;
    for (size_t i = 0; i < width; i += LANES) {
        size_t left = width - i;
        vfloat normalized = load_up_to(input + i, left) * factor;
        vfloat gradient = load_up_to(outer + i, left);
        if (gain_sums)
            store_up_to(gain_sums + i, fused(gradient, normalized, load_up_to(gain_sums + i, left)),
                        left);
        gradient = (gradient * load_up_to(job->gains + i, left) - normalized * along) * factor;
        store_up_to(result + i,
                    job->accumulate ? gradient + load_up_to(result + i, left) : gradient, left);
    }
}

static void swiglu(float *gate, float *up, const float *output_gradient, size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vfloat x = load_up_to(gate + i, left);
        vfloat sigmoid = 1 / (1 + power_of_two(smaller(splat(60), x * -LOG2_E)));
        vfloat outer = load_up_to(output_gradient + i, left) * sigmoid;
        store_up_to(gate + i, outer * load_up_to(up + i, left) * fused(x, 1 - sigmoid, splat(1)),
                    left);
        store_up_to(up + i, outer * x, left);
    }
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

const struct gradient_kernels AT_LEVEL(gradient_kernels) = {rms_norm, swiglu, add, sum_squares};
