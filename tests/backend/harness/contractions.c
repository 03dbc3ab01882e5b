#include <math.h>

#include "backend/training.h"
#include "harness.h"
#include "numeric/minifloat.h"

struct sizes {
    size_t rows, columns, depth;
};

static double seen(const struct trial *trial, float value) {
    return trial->backend->precision == PRECISION_BF16 ? bf16_decode(bf16_encode(value)) : value;
}

/* `host` has both factors as values in host memory. `exact_right` is not rounded to BF16. */
static void compare(struct trial *trial, struct contraction host, const float *start,
                    bool exact_right) {
    for (size_t i = 0; i < host.rows * host.columns; i++) {
        size_t row = i / host.columns, column = i % host.columns;
        double sum = host.accumulate ? start[i] : 0, magnitude = host.accumulate;
        for (size_t k = 0; k < host.depth; k++) {
            float left =
                host.left.values[host.left.transposed ? k * host.rows + row : row * host.depth + k];
            float right = host.right.values[host.right.transposed ? column * host.depth + k
                                                                  : k * host.columns + column];
            double term =
                host.scale * seen(trial, left) * (exact_right ? right : seen(trial, right));
            sum += term;
            magnitude += fabs(term);
        }
        expect_near(trial, i, host.output[i], sum,
                    (6 + sqrt((double)host.depth)) * EPSILON * magnitude);
    }
}

static void run(struct trial *trial, struct contraction host, const struct matrix *matrix) {
    size_t count = host.rows * host.columns;
    float *start = random_floats(trial, count, 1);
    host.left.values = random_floats(trial, host.rows * host.depth, 3);
    struct contraction device = host;
    device.output = to_device(trial, start, count * 4);
    device.left.values = to_device(trial, host.left.values, host.rows * host.depth * 4);
    device.right.values =
        matrix ? NULL : to_device(trial, host.right.values, host.depth * host.columns * 4);
    device.right.matrix = matrix;
    must(RUN(trial->backend, contract, &device));
    host.output = from_device(trial, device.output, count * 4);
    compare(trial, host, start, matrix && !format_is_dense(matrix->rounding.format));
}

static void check_values(struct trial *trial, struct sizes s, bool left, bool right) {
    begin_case(trial, "contract %zu by %zu over %zu, transposed %d and %d", s.rows, s.columns,
               s.depth, left, right);
    struct factor values = {random_floats(trial, s.depth * s.columns, 1), right, NULL};
    run(trial,
        (struct contraction){NULL,
                             {.transposed = left},
                             values,
                             s.rows,
                             s.columns,
                             s.depth,
                             right ? 0.75F : 1,
                             left},
        NULL);
}

/* The matrix is filled twice, so that what is left of the first values would show. */
static void check_matrix(struct trial *trial, struct sizes s, enum format format) {
    s.columns = round_up(s.columns, size_max(format_traits(format)->block, 1));
    begin_case(trial, "contract %zu by %zu over %zu with a matrix in %s", s.rows, s.columns,
               s.depth, format_traits(format)->name);
    size_t count = s.depth * s.columns;
    size_t code_bytes = format_code_bytes(format, count),
           scale_bytes = format_scale_bytes(format, count);
    uint8_t *codes = host_alloc(trial, code_bytes, 1), *scales = host_alloc(trial, scale_bytes, 1);
    struct weights host = {rounding_for_amax(format, 0.5F), s.depth, s.columns, codes, scales};
    struct matrix *matrix = NULL;
    float *values = NULL;
    for (int turn = 0; turn < 2; turn++) {
        values = random_floats(trial, count, 0.5F);
        format_traits(format)->encode(codes, scales, values, count, host.rounding.scale);
        struct weights device = host;
        device.codes = to_device(trial, codes, code_bytes);
        device.block_scales = to_device(trial, scales, scale_bytes);
        must(RUN(trial->backend, update_matrix, &matrix, &device));
    }
    weights_decode(values, &host);
    run(trial,
        (struct contraction){NULL, {0}, plain(values), s.rows, s.columns, s.depth, 1, s.rows % 2},
        matrix);
    RUN(trial->backend, release_matrix, matrix);
}

void check_contractions(struct trial *trial) {
    /* Around the tiles, panels and blocks; then several stretches of depth, and of rows. */
    static const struct sizes sizes[] = {{1, 1, 1},   {5, 8, 16},  {12, 33, 17},  {13, 32, 48},
                                         {50, 7, 33}, {17, 70, 8}, {7, 17, 1100}, {1600, 3, 5}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (int turned = 0; turned < 4; turned++)
            check_values(trial, sizes[i], turned & 1, turned & 2);
        for (enum format format = 0; format < FORMAT_COUNT; format++)
            check_matrix(trial, sizes[i], format);
    }
    if (!trial->quick)
        check_values(trial, (struct sizes){1543, 5, 530}, true, false);
}
