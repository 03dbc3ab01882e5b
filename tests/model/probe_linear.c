/* probe_linear MODEL PRECISION MODULE IN OUT: one linear layer, from raw F32 to raw F32. On the
 * CPU, device memory is host memory. */
#include "probe.h"

int main(int count, char **arguments) {
    if (count != 6)
        return 2;
    struct model *model = probe_open(arguments);
    struct linear *linear = NULL;
    for (size_t i = 0; i < model->linear_count; i++)
        if (strcmp(model->linears[i]->stored.module, arguments[3]) == 0)
            linear = model->linears[i];
    must(linear ? PARE_OK : fail(PARE_NOT_FOUND, "there is no module %s", arguments[3]));

    struct mapping input;
    must(mapping_open(&input, arguments[4]));
    size_t rows = input.size / sizeof(float) / linear->stored.weights.columns;
    size_t floats = rows * linear->stored.weights.rows;
    float *output;
    must(ALLOC(output, floats));
    must(linear_load(linear, model->backend));
    must(linear_project(
        model->backend, NULL,
        &(struct projection){linear, 1, {output}, (const float *)input.data, rows, false}));
    remove(arguments[5]);
    must(file_write(arguments[5], output, floats * sizeof *output));
    linear_unload(linear, model->backend);
    mem_free(output);
    mapping_close(&input);
    probe_close(model);
    return 0;
}
