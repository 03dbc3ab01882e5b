#include "fit/matrices.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOST_DAMPING_FACTOR 1000

/* A column's damping grows with its own entry, beside the typical one. */
#define OWN_DAMPING_SHARE 0.1F

pare_status new_square(struct room *room, float **square, size_t size) {
    TRY(ON_DEVICE(room, *square, size * size));
    return RUN(room->backend, clear, *square, size * size * sizeof(float));
}

pare_status add_gram(struct backend *backend, float *square, const float *rows, size_t count,
                     size_t size) {
    return CONTRACT(backend, square, transposed(rows), plain(rows), size, size, count, 1,
                    .accumulate = true, .lower = true);
}

pare_status read_diagonal(struct backend *backend, float *host, const float *square, size_t size) {
    float *device;
    TRY(DEVICE_ALLOC(backend, device, size));
    pare_status status = REARRANGE(backend, device, square, size, 1, .from_stride = size + 1);
    if (status == PARE_OK)
        status = RUN(backend, download, host, device, size * sizeof *host);
    RUN(backend, release, device);
    return status;
}

struct ranked {
    double run_key;
    float key;
    uint32_t run, place;
};

static int by_rank(const void *left, const void *right) {
    const struct ranked *a = left, *b = right;
    if (a->run != b->run)
        return a->run_key > b->run_key || (a->run_key == b->run_key && a->run < b->run) ? -1 : 1;
    return a->key > b->key || (a->key == b->key && a->place < b->place) ? -1 : 1;
}

pare_status order_by_keys(uint32_t *order, const float *keys, size_t count, size_t group) {
    struct ranked *ranks;
    TRY(ALLOC(ranks, count));
    group = group ? group : count;
    for (size_t first = 0; first < count; first += group) {
        size_t end = size_min(first + group, count);
        double mean = mean_of(keys + first, end - first);
        for (size_t i = first; i < end; i++)
            ranks[i] = (struct ranked){mean, keys[i], (uint32_t)(first / group), (uint32_t)i};
    }
    qsort(ranks, count, sizeof *ranks, by_rank);
    for (size_t i = 0; i < count; i++)
        order[i] = ranks[i].place;
    mem_free(ranks);
    return PARE_OK;
}

double mean_of(const float *values, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return sum / (double)count;
}

pare_status median_of(float *median, const float *values, size_t count) {
    uint32_t *order;
    TRY(ALLOC(order, count));
    pare_status status = order_by_keys(order, values, count, 0);
    *median = values[order[count / 2]];
    mem_free(order);
    return status;
}

/* The mean would be ruled by a few channels. Where most are dead, it is all there is. */
static pare_status typical_of(float *typical, const float *diagonal, size_t size) {
    TRY(median_of(typical, diagonal, size));
    *typical = fmaxf(*typical, 1e-3F * (float)mean_of(diagonal, size));
    return PARE_OK;
}

static pare_status try_dampings(struct backend *backend, const struct factoring *job, float *ridge,
                                float *raised) {
    float typical;
    TRY(typical_of(&typical, job->diagonal, job->size));
    for (int factor = 1; typical > FLT_MIN && factor <= MOST_DAMPING_FACTOR; factor *= 10) {
        bool definite;
        for (size_t i = 0; i < job->size; i++)
            ridge[i] =
                (float)factor * job->damping *
                (OWN_DAMPING_SHARE * job->diagonal[job->order ? job->order[i] : i] + typical);
        TRY(REARRANGE(backend, job->factor, job->square, job->size, job->size,
                      .row_order = job->order, .column_order = job->order, .symmetric = true));
        TRY(RUN(backend, factorize,
                &(struct factorization){job->factor, job->size, ridge, job->stage, &definite}));
        if (definite) {
            *raised = (float)factor;
            break;
        }
    }
    return PARE_OK;
}

pare_status factor_with_damping(struct backend *backend, const struct factoring *job,
                                float *raised) {
    float *ridge;
    *raised = 0;
    TRY(ALLOC(ridge, job->size));
    pare_status status = try_dampings(backend, job, ridge, raised);
    mem_free(ridge);
    return status;
}

pare_status factor_square(float **factor, struct room *room, const float *square, size_t size,
                          float damping) {
    float *diagonal, raised;
    TRY(ON_HOST(room, diagonal, size));
    TRY(ON_DEVICE(room, *factor, size * size));
    TRY(read_diagonal(room->backend, diagonal, square, size));
    TRY(factor_with_damping(room->backend,
                            &(struct factoring){*factor, square, diagonal, NULL, size, 0, damping},
                            &raised));
    if (raised == 0)
        *factor = NULL;
    return PARE_OK;
}
