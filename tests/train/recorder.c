/* The device "recorder": the CPU, which also appends to the file $PARE_RECORDING the input of each
 * product that rounds it, the values and gradients of each AdamW step, and what is rounded for a KV
 * cache. A record is its kind, rows and width as 64-bit numbers, and then its floats. Linking this
 * file adds the device. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/backend.h"
#include "backend/training.h"

enum kind {
    INPUTS,
    VALUES,
    GRADIENTS,
    CACHED,
};

static const struct backend_ops *cpu;
static struct backend_ops recording;

static pare_status record(enum kind kind, const float *values, size_t rows, size_t width) {
    const char *path = getenv("PARE_RECORDING");
    FILE *file = path ? fopen(path, "ab") : NULL;
    if (!file)
        return fail(PARE_IO_ERROR, "PARE_RECORDING must name a file that can be written");
    const uint64_t header[] = {kind, rows, width};
    bool written = fwrite(header, sizeof header, 1, file) == 1 &&
                   fwrite(values, width * sizeof *values, rows, file) == rows;
    return fclose(file) == 0 && written ? PARE_OK : fail_errno("cannot write %s", path);
}

static pare_status multiply(struct backend *backend, const struct multiplication *m) {
    if (!format_is_dense(m->input_rounding.format))
        TRY(record(INPUTS, m->input, m->rows, m->products[0].matrix->inputs));
    return cpu->multiply(backend, m);
}

/* Only keys and values are rounded in place. */
static pare_status round_values(struct backend *backend, float *output, const float *values,
                                size_t rows, size_t columns, struct rounding rounding) {
    if (output == values)
        TRY(record(CACHED, values, rows, columns));
    return cpu->round_values(backend, output, values, rows, columns, rounding);
}

static pare_status adamw(struct backend *backend, const struct adamw *step) {
    TRY(record(VALUES, step->values, step->count / MOMENT_BLOCK, MOMENT_BLOCK));
    TRY(record(GRADIENTS, step->gradients, step->count / MOMENT_BLOCK, MOMENT_BLOCK));
    return cpu->adamw(backend, step);
}

static pare_status recorder_open(struct backend **backend,
                                 const struct backend_settings *settings) {
    TRY(backend_open(backend, "cpu", settings));
    cpu = (*backend)->ops;
    recording = *cpu;
    recording.multiply = multiply;
    recording.round_values = round_values;
    recording.adamw = adamw;
    (*backend)->ops = &recording;
    return PARE_OK;
}

__attribute__((constructor)) static void add_device(void) {
    static const struct device device = {"recorder", recorder_open};
    if (backend_register(&device) != PARE_OK)
        abort();
}
