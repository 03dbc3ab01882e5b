/* probe_fp8 MODEL PRECISION FORMAT RECIPE SCALES STEPS IN OUT: the three products of the first
 * MLP's gate and up projections, in raw F32. For each step, IN has the input and the two outputs'
 * gradients; OUT gets the two outputs, the input's gradient and those of the two weights. SCALES is
 * a kind for blockwise, and "-" otherwise. On the CPU, device memory is host memory. */
#include "../model/probe.h"
#include "api/training.h"

static void write_floats(FILE *file, const float *values, size_t count) {
    must(fwrite(values, sizeof *values, count, file) == count ? PARE_OK
                                                              : fail_errno("cannot write"));
}

static void run_step(const struct parameters *parameters, const float *x, size_t rows, FILE *file) {
    struct backend *backend = parameters->model->backend;
    const struct linear *linears = parameters->model->blocks[1]->linears;
    size_t inputs = rows * linears->stored.weights.columns,
           outputs = rows * linears->stored.weights.rows;
    float *y;
    must(ALLOC(y, 2 * outputs + inputs));
    must(linear_project(backend, NULL,
                        &(struct projection){linears, 2, {y, y + outputs}, x, rows, false}));
    must(linear_backward(backend, NULL,
                         &(struct back_projection){linears,
                                                   2,
                                                   {x + inputs, x + inputs + outputs},
                                                   x,
                                                   rows,
                                                   .input_gradient = y + 2 * outputs}));
    write_floats(file, y, 2 * outputs + inputs);
    for (size_t i = 0; i < 2; i++) {
        write_floats(file, linears[i].gradient, linear_weight_count(linears));
        memset(linears[i].gradient, 0, linear_weight_count(linears) * sizeof(float));
    }
    mem_free(y);
    must(fp8_record_step(&parameters->fp8, parameters->mesh->world));
    must(parameters_apply(parameters));
}

int main(int count, char **arguments) {
    if (count != 9)
        return 2;
    struct model *model = probe_open(arguments);
    struct mesh mesh = {.world = &(struct comm){.size = 1}};
    struct fp8_settings fp8;
    struct parameters parameters;
    struct mapping input;
    bool is_delayed = strcmp(arguments[4], "delayed") == 0;
    must(resolve_fp8(&fp8, (pare_fp8_options){arguments[3], arguments[4],
                                              *arguments[5] == '-' ? NULL : arguments[5],
                                              .history = is_delayed ? 2 : 0,
                                              .margin = {is_delayed, is_delayed}}));
    must(parameters_select(&parameters, model, &(struct selection){.mesh = &mesh}));
    must(fp8_open(&parameters.fp8, model, &fp8));
    must(parameters_load(&parameters, 0, NULL));
    must(mapping_open(&input, arguments[7]));
    const struct weights *shape = &model->blocks[1]->linears->stored.weights;
    size_t steps = strtoul(arguments[6], NULL, 10), floats = input.size / sizeof(float) / steps;
    FILE *file = fopen(arguments[8], "wb");
    must(file ? PARE_OK : fail_errno("cannot create %s", arguments[8]));
    for (size_t step = 0; step < steps; step++)
        run_step(&parameters, (const float *)input.data + step * floats,
                 floats / (shape->columns + 2 * shape->rows), file);
    fclose(file);
    mapping_close(&input);
    parameters_close(&parameters);
    probe_close(model);
    return 0;
}
