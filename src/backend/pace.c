#include "backend/pace.h"

#include <math.h>
#include <omp.h>

#include "backend/training.h"

#define SIDE ((size_t)384)
#define ROUNDS 8

static pare_status time_products(struct backend *backend, float *squares, double *per_second) {
    const struct contraction job = {
        squares + SIDE * SIDE, plain(squares), plain(squares), SIDE, SIDE, SIDE, .scale = 1};
    TRY(RUN(backend, clear, squares, SIDE * SIDE * sizeof *squares));
    for (int round = 0; round < ROUNDS; round++) {
        double start = omp_get_wtime();
        float corner;
        TRY(RUN(backend, contract, &job));
        TRY(RUN(backend, download, &corner, job.output, sizeof corner)); /* waits for a GPU */
        *per_second = fmax(*per_second, (double)(SIDE * SIDE * SIDE) / (omp_get_wtime() - start));
    }
    return PARE_OK;
}

pare_status backend_pace(struct backend *backend, double *per_second) {
    float *squares;
    *per_second = 0;
    TRY(DEVICE_ALLOC(backend, squares, 2 * SIDE * SIDE));
    pare_status status = time_products(backend, squares, per_second);
    RUN(backend, release, squares);
    return status;
}
