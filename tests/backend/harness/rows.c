#include <math.h>
#include <string.h>

#include "harness.h"
#include "numeric/minifloat.h"

static void check_rms_norm(struct trial *trial, size_t rows, size_t width, size_t groups) {
    begin_case(trial, "rms_norm of %zu by %zu in %zu groups", rows, width, groups);
    float offset = groups > 1 ? 1 : 0;
    float *input = random_floats(trial, rows * width, 0.05F);
    float *gains = random_floats(trial, groups * width, 2);
    float *values = to_device(trial, input, rows * width * 4);
    must(RUN(
        trial->backend, rms_norm, values, values, rows,
        (struct norm){to_device(trial, gains, groups * width * 4), width, 1e-4F, offset, groups}));
    float *output = from_device(trial, values, rows * width * 4);
    for (size_t row = 0; row < rows; row++) {
        double squares = 0;
        for (size_t i = row * width; i < (row + 1) * width; i++)
            squares += (double)input[i] * input[i];
        for (size_t i = row * width; i < (row + 1) * width; i++) {
            double expected = input[i] / sqrt(squares / (double)width + 1e-4) *
                              (offset + gains[i % (groups * width)]);
            expect_near(trial, i, output[i], expected,
                        (6 + sqrt((double)width)) * EPSILON * fabs(expected));
        }
    }
}

static void check_activation(struct trial *trial, enum activation function, size_t count,
                             bool has_up) {
    begin_case(trial, "activation %d of %zu", function, count);
    float *gate = random_floats(trial, count, function == ACTIVATION_GELU ? 5 : 20),
          *up = random_floats(trial, count, 3);
    gate[0] = count % 2 ? -1e4F : 1e4F;
    float *values = to_device(trial, gate, count * 4);
    must(RUN(trial->backend, activate, function, values, values,
             has_up ? to_device(trial, up, count * 4) : NULL, count));
    float *output = from_device(trial, values, count * 4);
    for (size_t i = 0; i < count; i++) {
        double expected = activation_of(function, gate[i]) * (has_up ? up[i] : 1);
        /* The exponent's rounding grows with its size. */
        double units =
            8 + 2 * fmax(function == ACTIVATION_GELU ? -2 * gelu_exponent(gate[i]) : -gate[i], 0);
        expect_near(trial, i, output[i], expected, units * EPSILON * fabs(expected) + 1e-24);
    }
}

static void check_combine_and_dots(struct trial *trial, size_t rows, size_t width) {
    begin_case(trial, "combine and dot_rows of %zu by %zu", rows, width);
    size_t count = rows * width;
    float *a = random_floats(trial, count, 1), *b = random_floats(trial, count, 1),
          *dots = host_alloc(trial, rows, sizeof *dots);
    float *to = to_device(trial, a, count * 4), *from = to_device(trial, b, count * 4);
    must(RUN(trial->backend, dot_rows, dots, to, from, rows, width));
    must(RUN(trial->backend, combine, to, from, 0.5F, 3, count));
    to = from_device(trial, to, count * 4);
    for (size_t row = 0; row < rows; row++) {
        double dot = 0;
        for (size_t i = row * width; i < (row + 1) * width; i++) {
            expect_near(trial, i, to[i], (a[i] + 0.5 * b[i]) * 3, 16 * EPSILON);
            dot += (double)a[i] * b[i];
        }
        expect_near(trial, row, dots[row], dot, 2 * EPSILON * (double)width);
    }
}

static void check_rotate(struct trial *trial, size_t rows, size_t pairs) {
    begin_case(trial, "rotate %zu rows of %zu pairs", rows, pairs);
    size_t heads = 3, size = 2 * pairs + pairs % 4, count = rows * heads * size;
    float *input = random_floats(trial, count, 1);
    float *frequencies = host_alloc(trial, pairs, sizeof *frequencies);
    uint32_t *positions = host_alloc(trial, rows, sizeof *positions);
    for (size_t i = 0; i < pairs; i++)
        frequencies[i] = powf(1e5F, -(float)i / (float)pairs);
    for (size_t row = 0; row < rows; row++)
        positions[row] = (uint32_t)random_below(trial, row % 2 ? 100 : 1 << 24);
    struct rotation rotation = {to_device(trial, input, count * 4),
                                rows,
                                heads,
                                size,
                                positions,
                                frequencies,
                                1.25F,
                                pairs % 2,
                                pairs};
    must(RUN(trial->backend, rotate, &rotation));
    float *output = from_device(trial, rotation.values, count * 4);
    for (size_t head = 0; head < rows * heads; head++)
        for (size_t i = 0; i < pairs; i++) {
            size_t row = head / heads, at = head * size + i;
            double angle =
                (rotation.backward ? -1 : 1) * (double)(frequencies[i] * (float)positions[row]);
            double x = 1.25 * input[at], y = 1.25 * input[at + pairs];
            double bound = 1e-6 * (fabs(x) + fabs(y));
            expect_near(trial, at, output[at], x * cos(angle) - y * sin(angle), bound);
            expect_near(trial, at, output[at + pairs], y * cos(angle) + x * sin(angle), bound);
        }
    for (size_t i = 0; i < count; i++)
        if (i % size >= 2 * pairs)
            expect_near(trial, i, output[i], input[i], 0);
}

static void check_amax(struct trial *trial, size_t count) {
    static const float peaks[] = {-7, 7, 1, NAN, -INFINITY};
    for (size_t i = 0; i < COUNT_OF(peaks); i++) {
        begin_case(trial, "raise_amax of %zu with a peak of %g", count, peaks[i]);
        float *values = random_floats(trial, count, 1), amax = 2;
        values[i % 2 ? count - 1 : random_below(trial, count)] = peaks[i];
        must(RUN(trial->backend, raise_amax, &amax, to_device(trial, values, count * 4), count));
        expect(trial, isfinite(peaks[i]) ? amax == fmaxf(fabsf(peaks[i]), 2) : !isfinite(amax),
               "the peak is found");
    }
}

static void check_copy_rows(struct trial *trial, size_t width) {
    begin_case(trial, "copy_rows of %zu", width);
    float *from = random_floats(trial, 4 * width, 1), *to = random_floats(trial, 3 * width, 1);
    struct row_copy copy = {to_device(trial, to, 3 * width * 4),
                            to_device(trial, from, 4 * width * 4),
                            (uint32_t[]){2, 0},
                            (uint32_t[]){1, 3},
                            2,
                            width};
    must(RUN(trial->backend, copy_rows, &copy));
    memcpy(to + 2 * width, from + width, width * 4);
    memcpy(to, from + 3 * width, width * 4);
    float *actual = from_device(trial, copy.to, 3 * width * 4);
    for (size_t i = 0; i < 3 * width; i++)
        expect_near(trial, i, actual[i], to[i], 0);
}

void check_rows(struct trial *trial) {
    static const size_t sizes[] = {1, 3, 8, 15, 16, 17, 33, 576, 4099};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        check_rms_norm(trial, 6, sizes[i], i % 2 ? 3 : 1);
        for (enum activation function = 0; function <= ACTIVATION_SIGMOID; function++)
            check_activation(trial, function, 5 * sizes[i], i % 3);
        check_combine_and_dots(trial, 5, sizes[i]);
        check_rotate(trial, 6, sizes[i]);
        check_amax(trial, 5 * sizes[i]);
        check_copy_rows(trial, sizes[i]);
    }
}
