/* What each format of weights costs, on one line of JSON each: products with one row and with many,
 * the rounding of weights into a loaded matrix that training does at each step, and the rounding of
 * inputs. All are in nanoseconds for 1,000 weights or inputs, the best of several runs. */
#include "program.h"

#define SECONDS 0.05
#define MANY_ROWS ((size_t)512)

struct problem {
    struct backend *backend;
    float *input, *output;
    struct scaled_values values;
    uint8_t *codes;
    struct matrix *matrix;
};

static void multiply(struct problem *p, size_t rows) {
    struct product product = {p->output, p->matrix, NULL, false};
    must(RUN(p->backend, multiply,
             &(struct multiplication){p->input, rows, {0}, &product, 1, NULL}));
}

static void one_row(struct problem *p) {
    multiply(p, 1);
}

static void many_rows(struct problem *p) {
    multiply(p, MANY_ROWS);
}

static void encode(struct problem *p) {
    must(RUN(p->backend, encode_scaled, p->codes, &p->values, NULL));
}

static void update(struct problem *p) {
    const struct scaled_values *v = &p->values;
    must(RUN(p->backend, update_matrix, &p->matrix,
             &(struct weights){v->rounding, v->rows, v->columns, p->codes, v->block_scales}));
}

static void round_values(struct problem *p) {
    const struct scaled_values *v = &p->values;
    must(RUN(p->backend, round_values, p->output, v->values, v->rows, v->columns, v->rounding));
}

static void measure(struct problem *p, const char *name, void (*work)(struct problem *)) {
    double best = INFINITY;
    for (double end = omp_get_wtime() + SECONDS, start; (start = omp_get_wtime()) < end;) {
        work(p);
        best = fmin(best, omp_get_wtime() - start);
    }
    printf(", \"%s\": %.1f", name, 1e12 * best / (double)(p->values.rows * p->values.columns));
}

static void measure_format(struct problem *p, struct rounding rounding) {
    p->values.rounding = rounding_for_amax(rounding, 1);
    must(RUN(p->backend, encode, p->codes, &p->values));
    printf("{\"format\": \"%s\"", rounding_name(rounding).text);
    measure(p, "update", update);
    measure(p, "encode", encode);
    measure(p, "round", round_values);
    measure(p, "one_row", one_row);
    measure(p, "many_rows", many_rows);
    puts("}");
    RUN(p->backend, release_matrix, p->matrix);
    p->matrix = NULL;
}

int main(int count, char **arguments) {
    start_program(count, arguments, 3, "bench_formats INPUTS OUTPUTS THREADS");
    size_t inputs = round_up(number(arguments[1]), 256), outputs = number(arguments[2]);
    float *weights = random_values(outputs * inputs, 1);
    struct problem p = {
        .backend = open_cpu(arguments[3]),
        .input = random_values(MANY_ROWS * inputs, 0),
        .output = random_values(size_max(MANY_ROWS, inputs) * outputs, 2),
        .values = {.values = weights, .rows = outputs, .columns = inputs},
    };
    must(ALLOC(p.codes, outputs * inputs));
    must(ALLOC(p.values.block_scales, outputs * inputs));
    for (enum format format = FORMAT_FP8; format < FORMAT_COUNT; format++) {
        bool grouped = format == FORMAT_INT4 || format == FORMAT_INT4_ASYMMETRIC;
        measure_format(&p,
                       (struct rounding){format, 0, grouped ? 128 : 0, .step_type = FORMAT_BF16});
    }
    mem_free(p.values.block_scales);
    mem_free(p.codes);
    mem_free(p.output);
    mem_free(p.input);
    mem_free(weights);
    backend_close(p.backend);
    return 0;
}
