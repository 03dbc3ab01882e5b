/* Small steps of linear algebra on device matrices, which the algorithms share. */
#ifndef PARE_FIT_MATRICES_H
#define PARE_FIT_MATRICES_H

#include "backend/fitting.h"
#include "backend/training.h"
#include "fit/room.h"

#define REARRANGE(backend, ...) RUN(backend, rearrange, &(struct rearrangement){__VA_ARGS__})
#define PROFILE(backend, ...) RUN(backend, profile, &(struct profile){__VA_ARGS__})
#define CONTRACT(backend, ...) RUN(backend, contract, &(struct contraction){__VA_ARGS__})

/* What errors along one side of a matrix cost. Either may be NULL. */
struct metric {
    float *square;   /* its lower triangle */
    float *diagonal; /* host */
};

static inline pare_status copy_floats(struct backend *backend, float *to, const float *from,
                                      size_t rows, size_t columns) {
    return REARRANGE(backend, to, from, rows, columns, .subtract = false);
}

/* A zeroed square matrix. */
pare_status new_square(struct room *room, float **square, size_t size);

/* Adds rows' * rows to the lower triangle of `square`. */
pare_status add_gram(struct backend *backend, float *square, const float *rows, size_t count,
                     size_t size);

pare_status read_diagonal(struct backend *backend, float *host, const float *square, size_t size);

/* Places by falling key, ties by rising place. Runs of `group` stay whole, and go by their sums; 0
 * stands for one run. */
pare_status order_by_keys(uint32_t *order, const float *keys, size_t count, size_t group);

double mean_of(const float *values, size_t count);
pare_status median_of(float *median, const float *values, size_t count);

/* The factor of a symmetric matrix's lower triangle, in an order (NULL for its own). */
struct factoring {
    float *factor;
    const float *square;
    const float *diagonal; /* host */
    const uint32_t *order;
    size_t size, stage;
    float damping; /* a share of each diagonal element, and of a typical one */
};

/* Raises the damping until the matrix is definite. *raised says by what factor; it is 0 if no
 * damping was enough. */
pare_status factor_with_damping(struct backend *backend, const struct factoring *job,
                                float *raised);

/* The same in its own order, into the room. *factor is NULL if no damping was enough. */
pare_status factor_square(float **factor, struct room *room, const float *square, size_t size,
                          float damping);

#endif
