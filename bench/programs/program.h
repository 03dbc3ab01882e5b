#ifndef PARE_BENCH_PROGRAM_H
#define PARE_BENCH_PROGRAM_H

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/backend.h"
#include "spinning.h"

static inline void must(pare_status status) {
    if (status != PARE_OK) {
        fprintf(stderr, "%s\n", pare_error_message());
        exit(1);
    }
}

/* Starts as the command does. */
static inline void start_program(int given, char **arguments, int wanted, const char *usage) {
    limit_spinning(arguments);
    must(given == wanted + 1 ? PARE_OK : fail(PARE_BAD_OPTION, "usage: %s", usage));
}

static inline size_t number(const char *text) {
    size_t value = strtoul(text, NULL, 10);
    must(value ? PARE_OK : fail(PARE_BAD_OPTION, "'%s' is not a positive number", text));
    return value;
}

static inline struct backend *open_cpu(const char *threads) {
    struct backend *backend;
    must(backend_open(&backend, "cpu",
                      &(struct backend_settings){PRECISION_AUTO, (int)number(threads)}));
    return backend;
}

#endif
