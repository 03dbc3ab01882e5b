#include "harness.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"

static const char fence[64] = "Whatever writes past the end of a buffer changes these bytes.";

void begin_case(struct trial *trial, const char *format, ...) {
    while (trial->buffer_count)
        RUN(trial->backend, release, trial->buffers[--trial->buffer_count]);
    arena_free(&trial->arena);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(trial->name, sizeof trial->name, format, arguments);
    va_end(arguments);
    trial->cases++;
    trial->failed = false;
}

void *host_alloc(struct trial *trial, size_t count, size_t size) {
    void *memory = arena_alloc(&trial->arena, count, size);
    must(memory ? PARE_OK : PARE_NO_MEMORY);
    return memory;
}

/* Mostly small values and a few large ones, as in a real model. */
float *random_floats(struct trial *trial, size_t count, float spread) {
    float *values = host_alloc(trial, count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        float x = 2 * random_uniform(1, 0, trial->draws++) - 1;
        values[i] = spread * x * (0.2F + 0.8F * x * x * x * x);
    }
    return values;
}

size_t random_below(struct trial *trial, size_t limit) {
    return random_bits(1, 0, trial->draws++) % limit;
}

void *to_device(struct trial *trial, const void *host, size_t bytes) {
    uint8_t *device;
    must(DEVICE_ALLOC(trial->backend, device, bytes + sizeof fence));
    trial->buffers[trial->buffer_count++] = device;
    must(RUN(trial->backend, upload, device, host, bytes));
    must(RUN(trial->backend, upload, device + bytes, fence, sizeof fence));
    return device;
}

void *from_device(struct trial *trial, const void *device, size_t bytes) {
    uint8_t *host = host_alloc(trial, bytes + sizeof fence, 1);
    must(RUN(trial->backend, download, host, device, bytes + sizeof fence));
    expect(trial, memcmp(host + bytes, fence, sizeof fence) == 0,
           "nothing is written past the end");
    return host;
}

void expect(struct trial *trial, bool truth, const char *what) {
    if (truth || trial->failed)
        return;
    printf("FAILED %s: expected that %s\n", trial->name, what);
    trial->failed = true;
    trial->failures++;
}

void expect_near(struct trial *trial, size_t index, double actual, double expected, double bound) {
    if (fabs(actual - expected) <= bound)
        return;
    char what[160];
    snprintf(what, sizeof what, "element %zu is within %.3g of %.9g, but it is %.9g", index, bound,
             expected, actual);
    expect(trial, false, what);
}
