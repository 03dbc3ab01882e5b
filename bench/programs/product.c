/* One product from F32 inputs to F32 outputs. Weights are packed beforehand; the input's rounding
 * and packing are timed. */
#include "program.h"

#define SECONDS 0.3 /* as the peers get */

struct problem {
    struct backend *backend;
    size_t rows, inputs, outputs;
    float *input, *weights, *output;
};

static double gflops(const struct problem *p, enum format format, enum format input_format) {
    size_t count = p->outputs * p->inputs;
    uint8_t *codes, *scales;
    must(ALLOC(codes, format_code_bytes(format, count)));
    struct rounding rounding = rounding_for_amax((struct rounding){.format = format}, 1);
    must(ALLOC(scales, p->outputs * rounding_scale_bytes(rounding, p->inputs)));
    struct weights weights = weights_encode(
        codes, &(struct scaled_values){p->weights, scales, p->outputs, p->inputs, rounding});
    struct matrix *matrix;
    must(RUN(p->backend, load_matrix, &matrix, &weights));
    struct product product = {p->output, matrix, NULL, false};
    struct multiplication job = {
        p->input, p->rows, rounding_for_amax((struct rounding){.format = input_format}, 1),
        &product, 1,       NULL};

    double best = INFINITY;
    for (double end = omp_get_wtime() + SECONDS, start; (start = omp_get_wtime()) < end;) {
        must(RUN(p->backend, multiply, &job));
        best = fmin(best, omp_get_wtime() - start);
    }
    RUN(p->backend, release_matrix, matrix);
    mem_free(codes);
    mem_free(scales);
    return 2e-9 * (double)(p->rows * count) / best;
}

int main(int count, char **arguments) {
    start_program(count, arguments, 4, "bench_product ROWS INPUTS OUTPUTS THREADS");
    size_t rows = number(arguments[1]), inputs = round_up(number(arguments[2]), 16);
    size_t outputs = number(arguments[3]);
    struct problem p = {open_cpu(arguments[4]),
                        rows,
                        inputs,
                        outputs,
                        random_values(rows * inputs, 0),
                        random_values(outputs * inputs, 1),
                        random_values(rows * outputs, 2)};
    double dense = gflops(&p, FORMAT_BF16, FORMAT_F32);
    printf("{\"nvfp4_gflops\": %.1f, \"dense_gflops\": %.1f}\n",
           gflops(&p, FORMAT_NVFP4, FORMAT_NVFP4), dense);
    mem_free(p.input);
    mem_free(p.weights);
    mem_free(p.output);
    backend_close(p.backend);
    return 0;
}
