/* Kernels that pass over a row of activations. */
#include "backend/cpu/kernels/activation.h"

static void rms_norm(float *output, const float *input, struct norm norm) {
    size_t width = norm.width;
    vfloat squares = splat(0);
    for (size_t i = 0; i < width; i += LANES) {
        vfloat values = load_up_to(input + i, width - i);
        squares += values * values;
    }
    float total = lane_sum(squares);
    /* Squares that overflow would otherwise give a row of zeros, and hide the cause. */
    float factor = isfinite(total) ? 1 / sqrtf(total / (float)width + norm.epsilon) : NAN;
    for (size_t i = 0; i < width; i += LANES) {
        vfloat normalized = load_up_to(input + i, width - i) * factor;
        store_up_to(output + i, normalized * load_gains(norm, i), width - i);
    }
}

static void activate(enum activation function, float *output, const float *gate, const float *up,
                     size_t count) {
    for (size_t i = 0; i < count; i += LANES) {
        vfloat value = activated(function, load_up_to(gate + i, count - i));
        store_up_to(output + i, up ? value * load_up_to(up + i, count - i) : value, count - i);
    }
}

struct turn {
    vfloat cosine, sine;
};

/* Within 1e-6, for angles up to 2^24. */
INLINE struct turn turn_by(vfloat angle) {
    typedef double vdouble __attribute__((vector_size(8 * LANES)));
    const double anchor = 0x1.8p52;
    vdouble turns = __builtin_convertvector(angle, vdouble) * (0.5 / M_PI);
    vfloat half = to_floats((turns - (turns + anchor - anchor)) * M_PI);
    /* Taylor's series at half the angle, nested. */
    vfloat square = half * half, cosine = splat(1), sine = splat(1);
    UNROLL for (int n = 12; n > 0; n -= 2) {
        cosine = fused(cosine, square * (-1.0F / (float)(n * (n - 1))), splat(1));
        sine = fused(sine, square * (-1.0F / (float)(n * (n + 1))), splat(1));
    }
    sine *= half;
    return (struct turn){(cosine - sine) * (cosine + sine), 2 * sine * cosine};
}

static void rotate(const struct rotation *rotation, size_t row) {
    size_t pairs = rotation->pairs;
    for (size_t i = 0; i < pairs; i += LANES) {
        /* The angle is rounded to F32, as transformers does. */
        struct turn turn = turn_by(load_up_to(rotation->frequencies + i, pairs - i) *
                                   (float)rotation->positions[row]);
        vfloat cosine = turn.cosine * rotation->gain,
               sine = turn.sine * (rotation->backward ? -rotation->gain : rotation->gain);
        for (size_t head = 0; head < rotation->heads; head++) {
            float *at = rotation->values + (row * rotation->heads + head) * rotation->head_size + i;
            vfloat x = load_up_to(at, pairs - i), y = load_up_to(at + pairs, pairs - i);
            store_up_to(at, x * cosine - y * sine, pairs - i);
            store_up_to(at + pairs, y * cosine + x * sine, pairs - i);
        }
    }
}

static float amax(const float *values, size_t count) {
    vfloat largest = splat(0);
    vbits poison = {0};
    for (size_t i = 0; i < count; i += LANES) {
        vfloat x = load_up_to(values + i, count - i);
        largest = larger(largest, magnitude(x));
        poison |= (vbits)nan_unless_finite(x);
    }
    return lane_sum((vfloat)poison) == 0 ? lane_max(largest) : INFINITY;
}

const struct row_kernels AT_LEVEL(row_kernels) = {rms_norm, activate, rotate, amax};
