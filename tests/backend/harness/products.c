#include <math.h>
#include <string.h>

#include "harness.h"
#include "numeric/minifloat.h"

struct shape {
    size_t rows, inputs, outputs;
};

struct pairing {
    enum format weights, input;
};

static struct weights quantize(struct trial *trial, const float *values, size_t rows,
                               size_t columns, struct rounding rounding) {
    size_t count = rows * columns;
    /* Files promise no alignment. */
    uint8_t *codes =
        (uint8_t *)host_alloc(trial, format_code_bytes(rounding.format, count) + 1, 1) + 1;
    uint8_t *scales = host_alloc(trial, format_scale_bytes(rounding.format, count), 1);
    format_traits(rounding.format)->encode(codes, scales, values, count, rounding.scale);
    return (struct weights){rounding, rows, columns, codes, scales};
}

/* The values that the product is defined on. */
static float *seen_values(struct trial *trial, const struct weights *weights) {
    size_t count = weights->rows * weights->columns;
    float *values = host_alloc(trial, count, sizeof *values);
    weights_decode(values, weights);
    if (trial->backend->precision == PRECISION_BF16 && format_is_dense(weights->rounding.format))
        for (size_t i = 0; i < count; i++)
            values[i] = bf16_decode(bf16_encode(values[i]));
    return values;
}

static void compare(struct trial *trial, struct shape shape, const float *actual,
                    const float *start, const float *bias, const float *input,
                    const float *weights) {
    for (size_t i = 0; i < shape.rows * shape.outputs; i++) {
        size_t row = i / shape.outputs, output = i % shape.outputs;
        double sum = (start ? start[i] : 0.0) + (bias ? bias[output] : 0.0);
        double magnitude = start ? 2 : 0;
        for (size_t k = 0; k < shape.inputs; k++) {
            double term =
                (double)input[row * shape.inputs + k] * weights[output * shape.inputs + k];
            sum += term;
            magnitude += fabs(term);
        }
        /* Rounding errors of a sum grow as a random walk. */
        expect_near(trial, i, actual[i], sum,
                    (6 + sqrt((double)shape.inputs)) * EPSILON * magnitude);
    }
}

/* Two products at once: a plain one, and a narrower one with a bias that adds to its output. */
static void check_product(struct trial *trial, struct pairing pairing, struct shape shape) {
    begin_case(trial, "multiply %s by %s, %zu rows, %zu inputs, %zu outputs",
               format_traits(pairing.input)->name, format_traits(pairing.weights)->name, shape.rows,
               shape.inputs, shape.outputs);
    struct backend *backend = trial->backend;
    size_t count = shape.rows * shape.inputs;
    float *input = random_floats(trial, count, 4);
    memset(input, 0, size_min(count / 2, 16) * sizeof *input);
    /* The range is too short, so some inputs saturate. */
    struct rounding input_rounding = rounding_for_amax(pairing.input, 3.3F);
    struct weights rounded = quantize(trial, input, shape.rows, shape.inputs, input_rounding);

    struct shape shapes[2] = {shape, {shape.rows, shape.inputs, shape.outputs / 3 + 1}};
    struct product products[2];
    struct matrix *matrices[2];
    struct weights weights[2];
    float *start = random_floats(trial, shape.rows * shape.outputs, 1);
    float *bias = random_floats(trial, shapes[1].outputs, 1);
    for (size_t i = 0; i < 2; i++) {
        size_t outputs = shapes[i].outputs;
        weights[i] = quantize(trial, random_floats(trial, outputs * shape.inputs, 0.5F), outputs,
                              shape.inputs, rounding_for_amax(pairing.weights, i ? 900 : 0.5F));
        must(RUN(backend, load_matrix, &matrices[i], &weights[i]));
        products[i] = (struct product){
            to_device(trial, start, shape.rows * outputs * sizeof *start), matrices[i],
            i ? to_device(trial, bias, outputs * sizeof *bias) : NULL, i == 1};
    }
    struct multiplication job = {to_device(trial, input, count * sizeof *input), shape.rows,
                                 input_rounding, products, 2};
    must(RUN(backend, multiply, &job));
    for (size_t i = 0; i < 2; i++)
        compare(trial, shapes[i],
                from_device(trial, products[i].output, shape.rows * shapes[i].outputs * 4),
                i ? start : NULL, i ? bias : NULL, seen_values(trial, &rounded),
                seen_values(trial, &weights[i]));

    /* Quantizers saturate, which must not hide an input that is not finite. */
    float poison = shape.rows % 2 ? NAN : INFINITY;
    must(RUN(backend, upload, (float *)job.input + count - 1, &poison, sizeof poison));
    must(RUN(backend, multiply, &job));
    float *output = from_device(trial, products[0].output, shape.rows * shape.outputs * 4);
    for (size_t i = 0; i < shape.rows * shape.outputs; i++)
        expect(trial, !isfinite(output[i]) == (i / shape.outputs == shape.rows - 1),
               "a bad input spoils its own row and no other");
    for (size_t i = 0; i < 2; i++)
        RUN(backend, release_matrix, matrices[i]);
}

void check_products(struct trial *trial) {
    static const struct pairing pairings[] = {
        {FORMAT_F32, FORMAT_F32},   {FORMAT_F16, FORMAT_F32},     {FORMAT_BF16, FORMAT_F32},
        {FORMAT_FP8, FORMAT_F32},   {FORMAT_FP8, FORMAT_FP8},     {FORMAT_NVFP4, FORMAT_F32},
        {FORMAT_NVFP4, FORMAT_FP8}, {FORMAT_NVFP4, FORMAT_NVFP4},
    };
    /* Below, at and above every tile height and panel width; then several stretches and bands. */
    static const struct shape shapes[] = {
        {1, 1, 1},    {1, 300, 70}, {2, 33, 32},  {3, 64, 15},    {4, 17, 33}, {5, 16, 16},
        {6, 95, 8},   {7, 272, 31}, {8, 32, 64},  {9, 48, 17},    {12, 31, 7}, {13, 128, 65},
        {17, 80, 40}, {33, 256, 9}, {2, 4200, 5}, {14, 4200, 33},
    };
    for (size_t p = 0; p < COUNT_OF(pairings); p++) {
        size_t block = size_max(format_traits(pairings[p].weights)->block, 1);
        for (size_t s = 0; s < COUNT_OF(shapes); s++) {
            struct shape shape = shapes[s];
            shape.inputs = round_up(shape.inputs, block);
            check_product(trial, pairings[p], shape);
        }
        if (!trial->quick)
            check_product(trial, pairings[p], (struct shape){701, 1040, 35});
    }
}
